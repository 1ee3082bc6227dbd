"""The tags of a reasoning model, which separate its thinking from what it finally says."""

import re

OPENING = re.compile(r"<think(?:ing)?>")
CLOSING = re.compile(r"</think(?:ing)?>")
ANSWER_TAGS = re.compile(r"<answer>\s*((?:(?!</?answer>).)*)(?:</answer>)?", re.DOTALL | re.IGNORECASE)
"""An answer in tags. The closing tag may be missing, since it is often the stop text."""
NEXT_QUESTION = re.compile(
    r"\n[ \t#*\[]{0,8}(?:(?:new|next|another) )?(?:Q|Question|Problem|Exercise|Human|User|Instruction)"
    r"(?: ?\d{1,4}[ *]{0,3}[.:)\]\r\n]|[ *]{0,3}[:\]])|\. (?-i:Question|Q):"
    r"|<\|(?:endoftext|end_of_text|im_end|eot_id)\|>|<｜end▁of▁sentence｜>|</s>",
    re.IGNORECASE,
)
"""The place where a model has finished its response, and runs on into another question or turn."""


def after_thinking(response: str) -> str:
    """Returns what follows the thinking. That is all of a response with no tags, and nothing if it never closes."""
    first = CLOSING.search(response)
    if first:
        again = OPENING.search(response, first.end())
        if again and NEXT_QUESTION.search(response, first.end(), again.start()):  # It has run on into another turn.
            return response[first.end() : again.start()]
        response = CLOSING.split(response)[-1]
    return "" if OPENING.search(response) else response


def opens_thinking(prompt: str) -> bool:
    """Says whether a prompt ends in `<think>`, so that its response starts inside the thinking."""
    return prompt.rstrip().endswith(("<think>", "<thinking>"))
