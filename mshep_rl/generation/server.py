"""The generator that asks an OpenAI-compatible server.

It uses the `/completions` route, because the chat route has no standard way to continue inside the assistant's turn.
"""

import logging
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import httpx

from mshep_rl.errors import ConfigError, RunError
from mshep_rl.generation.engine import Engine
from mshep_rl.generation.interface import Advance, Completion, Finish, Request, Sampling, request_ids
from mshep_rl.models import load_tokenizer
from mshep_rl.runtime import time_limit
from mshep_rl.runtime.retries import ServerTooSlow, ServerUnavailable, post_with_retries
from mshep_rl.tasks import Task

Json = dict[str, Any]
"""An object in a request to the server, or in its reply."""

_TOO_LONG = re.compile(r"context[ _](?:length|size|window)|max(?:imum)?[ _]model[ _]len", re.IGNORECASE)
_LIKE_A_SPECIAL_TOKEN = re.compile(r"<\S+>|\[/?[A-Z_]+\]")
_NO_DEFAULTS = {"add_special_tokens": False, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
"""The keys without which vLLM adds a second BOS, and samples as the model's generation_config.json says.

They are not in OpenAI's API. A server that refuses one by its name is asked without it.
"""

logger = logging.getLogger(__name__)


class ServerGenerator:
    """A `Generator` that sends each request to the server at `engine.url`, several at a time."""

    def __init__(self, model: str, task: Task, engine: Engine) -> None:
        self._model = model
        self._engine = engine
        self._url = str(engine.url).rstrip("/").removesuffix("/completions") + "/completions"
        try:
            needs_ids = task.chat or task.environment or engine.tokenizer
            self._tokenizer = load_tokenizer(engine.tokenizer or model) if needs_ids else None
        except ConfigError as error:
            raise ConfigError(f"{error}. Name the served model's tokenizer in engine.tokenizer") from None
        self.task = task.for_tokenizer(self._tokenizer)
        self._hidden = list(task.hidden_tokens(self._tokenizer).values()) if self._tokenizer else []
        self._key = os.environ.get(engine.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):  # httpx's own error would quote it.
            raise ConfigError(f"{engine.key_variable} holds a character that no key has")
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(engine.timeout_seconds, connect=10),
            limits=httpx.Limits(max_connections=engine.concurrency, max_keepalive_connections=engine.concurrency),
        )
        self._threads = ThreadPoolExecutor(engine.concurrency)
        self._refused: set[str] = set()
        """The keys beyond OpenAI's API that the server does not take."""
        self._fitting: set[int] = set()
        """The values of `max_new_tokens` for which the server is known to have room."""

    @time_limit.paused()
    def generate(
        self, requests: Sequence[Request], sampling: Sampling, advance: Advance = None
    ) -> list[list[Completion]]:
        prompts = [self._prompt(request) for request in requests]
        completions = []
        for drawn in self._threads.map(self._ask, requests, prompts, [sampling] * len(requests)):
            completions.append(drawn)
            if advance:
                advance(len(drawn))
        return completions

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._http.close()

    @cached_property
    def _reads_special_tokens(self) -> bool:
        """Whether the task reads any special token. Without the tokenizer, any sign of tags or thinking counts."""
        if self._tokenizer:
            return len(self._hidden) < sum(token.special for token in self._tokenizer.added_tokens_decoder.values())
        task = self.task
        names_tags = _LIKE_A_SPECIAL_TOKEN.search(f"{task.prompt} {task.step_rule}")
        return bool(names_tags or task.thinking or task.think_tags or task.step_rule.startswith("reasoning"))

    def _prompt(self, request: Request) -> str | list[int]:
        """Returns ids where it can, so that the server neither adds a BOS nor reads a step as a special token."""
        if self._tokenizer:
            return request_ids(request, self.task, self._tokenizer)
        return self.task.fill(request.problem) + request.prefix

    def _ask(self, request: Request, prompt: str | list[int], sampling: Sampling) -> list[Completion]:
        n = request.n if sampling.temperature else 1
        body: Json = {
            "model": self._model,
            "prompt": prompt,
            "n": n,
            "seed": request.seed % 2**31,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "max_tokens": sampling.max_new_tokens,
        }
        if sampling.stop:
            body["stop"] = list(sampling.stop)
        extensions: Json = dict(_NO_DEFAULTS)
        # A server looks for stops in the text that it shows.
        if self._reads_special_tokens or any(map(_LIKE_A_SPECIAL_TOKEN.search, sampling.stop)):
            extensions |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
        response = self._post(body, extensions)
        if _is_too_long(response):
            self._check_room(body, extensions)
            return []
        try:
            drawn = _completions(response.raise_for_status().json(), self._hidden)
        except (httpx.HTTPStatusError, ValueError, KeyError, TypeError, AttributeError):
            hint = f" The key comes from {self._engine.key_variable}." if response.status_code in (401, 403) else ""
            said = self._quoted(response)
            raise RunError(f"{self._url} gave no completions: {response.status_code} {said}{hint}") from None
        if len(drawn) != n:
            raise RunError(f"{self._url} gave {len(drawn)} completions for n={n}")
        self._fitting.add(sampling.max_new_tokens)
        return drawn * (request.n // n)

    def _check_room(self, body: Json, extensions: Json) -> None:
        """Refuses a `max_new_tokens` that is too long by itself, for which no prompt is to blame.

        Servers word that much as they word a long prompt, so this asks again with the shortest of prompts.
        """
        most = body["max_tokens"]
        if most in self._fitting:
            return
        response = self._post(body | {"prompt": "1", "n": 1}, extensions)
        if _is_too_long(response):
            raise ConfigError(
                f"max_new_tokens={most} leaves no room for a prompt at {self._url}: {self._quoted(response)}"
            )
        self._fitting.add(most)

    def _quoted(self, response: httpx.Response) -> str:
        """Returns the start of a reply, without the key, for a message."""
        text = response.text.replace(self._key, "[the key]") if self._key else response.text
        return text[:300]

    def _post(self, body: Json, extensions: Json) -> httpx.Response:
        """Sends the body with the `extensions` to OpenAI's API, and again without any that the server refuses."""
        sent = {name: value for name, value in extensions.items() if name not in self._refused}
        retry_s, timeout_s = self._engine.retry_seconds, self._engine.timeout_seconds
        try:
            response = post_with_retries(self._http, self._url, body | sent, retry_s, away=range(500, 600))
        except ServerTooSlow:
            raise RunError(
                f"{self._url} did not answer within {timeout_s:g} s: "
                "raise engine.timeout_seconds, or lower engine.concurrency"
            ) from None
        except ServerUnavailable as cause:
            raise RunError(f"{self._url} stayed down or busy for {retry_s:g} s ({cause})") from None
        named = {name for name in sent if name in response.text}
        if response.status_code not in (400, 422) or not named or _TOO_LONG.search(response.text):
            return response
        new = sorted(named - self._refused)
        if new:
            self._refused.update(new)
            logger.warning("%s does not take %s, so its own default holds for that.", self._url, ", ".join(new))
        return self._post(body, extensions)


def _is_too_long(response: httpx.Response) -> bool:
    return response.status_code in (400, 413, 422) and bool(_TOO_LONG.search(response.text))


def _completions(reply: Json, hidden: list[str]) -> list[Completion]:
    """Returns a reply's completions. The API counts tokens only for the whole request, so they are shared evenly."""
    choices, usage = reply["choices"], reply["usage"]
    found = []
    for k, choice in enumerate(choices):
        if choice["finish_reason"] not in ("stop", "length", "eos") or not isinstance(choice["text"], str):
            raise ValueError  # Filtered or aborted, it would pass for a miss.
        tokens = (usage["completion_tokens"] + k) // len(choices)
        text = choice["text"]
        for token in hidden:
            text = text.replace(token, "")
        found.append(Completion(text, _finish(choice), usage["prompt_tokens"], tokens, _stop_text(choice)))
    return found


def _finish(choice: Json) -> Finish:
    if choice["finish_reason"] == "length":
        return "length"
    return "stop" if _stop_text(choice) else "end"


def _stop_text(choice: Json) -> str:
    matched = choice.get("stop_reason", choice.get("matched_stop"))  # These are vLLM's key and SGLang's.
    return matched if isinstance(matched, str) else ""
