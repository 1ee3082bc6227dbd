"""Parts a reasoning model's thinking from what it finally says."""

import re

OPENING, CLOSING = re.compile(r"<think(?:ing)?>"), re.compile(r"</think(?:ing)?>")
END_OF_TEXT = re.compile(r"<\|(?:endoftext|end_of_text|im_end|eot_id)\|>|</s>")
_ANSWER = re.compile(r"<answer>((?:(?!</?answer>).)*)", re.DOTALL)


def after_thinking(response: str) -> str:
    """Returns what follows the thinking. That is all of a response with no tags, and nothing if it never closes."""
    if first := CLOSING.search(response):
        run_on = END_OF_TEXT.search(response, first.end())
        response = CLOSING.split(response[: run_on.start() if run_on else None])[-1]
    return "" if OPENING.search(response) else response


def ends_by_opening(prompt: str) -> bool:
    return prompt.rstrip().endswith(("<think>", "<thinking>"))


def tagged_answers(text: str) -> list[str]:
    """Returns what each `<answer>` holds. The last may be left open, since its closing tag is often the stop text."""
    return [inner.strip() for inner in _ANSWER.findall(text)]
