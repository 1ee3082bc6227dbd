"""The tags of a reasoning model, which separate its thinking from what it finally says."""

import re
from functools import cache

ThinkTags = tuple[str, str]
"""The text that opens a model's thinking, and the text that closes it."""

KNOWN_TAGS: tuple[ThinkTags, ...] = (
    *((f"<{name}>", f"</{name}>") for name in ("think", "thinking", "thought", "reasoning", "scratchpad")),
    *((f"<{family}think>", f"</{family}think>") for family in ("seed:", "mm:", "longcat_")),
    ("<start_working_out>", "<end_working_out>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("<|channel|>commentary", "<|channel|>final<|message|>"),
    ("<|channel|>commentary", "<|channel|>final <|constrain|>json<|message|>"),
)
"""The tags that count under every task, in either case. The last three pairs are the channels of gpt-oss."""
ANSWER_TAGS = re.compile(r"<answer>\s*((?:(?!</?answer>).)*)(?:</answer>)?", re.DOTALL | re.IGNORECASE)
"""An answer in tags. The closing tag may be missing, since it is often the stop text."""
CONTROL_TOKEN = (
    r"<[|｜][\w▁/-]{2,40}[|｜]>|<\w{2,40}\|>|\[\|\w{2,40}\|\]|\[(?:EOS|/?INST)\]"
    r"|<(?:/s|pad|unk|(?:\w+:)?eo[sdt]|(?:start_of|end_of|extra_id|unused)_?\w+)>"
)
"""The shapes of the special tokens that end a turn or begin the next, for text whose tokenizer is not known."""
NEXT_QUESTION = re.compile(
    r"\n[ \t#*\[]{0,8}(?:(?:new|next|another) )?(?:Q|Question|Problem|Exercise|Human|User|Instruction)"
    rf"(?: ?\d{{1,4}}[ *]{{0,3}}[.:)\]\r\n]|[ *]{{0,3}}[:\]])|\. (?-i:Question|Q):|{CONTROL_TOKEN}",
    re.IGNORECASE,
)
"""The place where a model has finished its response, and runs on into another question or turn."""
_WRAPPER = re.compile(r"<\|(?:begin|start|end)_(?:of_)?(?:box|solution|answer|response)\|>", re.IGNORECASE)


@cache
def tag_patterns(tags: ThinkTags | None = None) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Returns the patterns that open and close the thinking: the known tags, and a task's own `tags`."""
    pairs = (tags, *KNOWN_TAGS) if tags else KNOWN_TAGS
    # The search is many times faster if each alternative starts with one fixed character.
    opening, closing = (
        "|".join(f"{re.escape(tag[0])}(?i:{re.escape(tag[1:])})" for tag in side) for side in zip(*pairs, strict=True)
    )
    # Decoded without its special tokens, gpt-oss reads `analysisWe add.assistantfinalIt is 7.`
    return re.compile(rf"{opening}|analysis(?<=\Aanalysis)(?=[^a-z\s:,.])"), re.compile(f"{closing}|assistantfinal")


def after_thinking(response: str, tags: ThinkTags | None = None) -> str:
    """Returns what follows the thinking. That is all of a response with no tags, and nothing if it never closes."""
    opening, closing = tag_patterns(tags)
    response = _WRAPPER.sub("", response)
    first = closing.search(response)
    if first:
        again = opening.search(response, first.end())
        if again and NEXT_QUESTION.search(response, first.end(), again.start()):  # It has run on into another turn.
            return response[first.end() : again.start()]
        response = closing.split(response)[-1]
    return "" if opening.search(response) else response


def opens_thinking(prompt: str, tags: ThinkTags | None = None) -> bool:
    """Says whether a prompt ends in an opening tag, so that its response starts inside the thinking."""
    opening, _ = tag_patterns(tags)
    return any(not prompt[tag.end() :].strip() for tag in opening.finditer(prompt))
