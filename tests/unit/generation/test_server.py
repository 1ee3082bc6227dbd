"""Faults, injected by a scripted server on loopback. tests/vllm has a real one."""

import json
import socket
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from mshep_rl.data import write_jsonl
from mshep_rl.errors import ConfigError, RunError
from mshep_rl.generation import Completion, Engine, Request, Sampling, load_generator
from mshep_rl.tasks import Task
from tests.conftest import SMOLLM2
from tests.helpers import mshep

KEY = "sk-not-a-real-key"


def reply(*finishes):
    choices = [{"text": "#### 7", "finish_reason": finish} for finish in finishes]
    return 200, {"choices": choices, "usage": {"prompt_tokens": 4, "completion_tokens": 5}}


@pytest.fixture
def server(monkeypatch):
    """Answers by its `script`, whose last entry repeats."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.open.append(self)
            server.seen.append((self.path, self.headers["Authorization"], body, len(server.open)))
            time.sleep(0.01)
            status, content = server.script.pop(0) if len(server.script) > 1 else server.script[0]
            server.open.remove(self)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.open, server.url = [], [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def ask(server, *script, requests=None, task=None, **engine):
    server.script = list(script)
    with closing(load_generator("name", task or Task(), Engine(url=server.url, **engine))) as generator:
        return generator.generate(requests or [Request("p", "a\n", n=2, seed=3)], Sampling(stop=("Q:",)))


def test_it_asks_for_a_continuation_and_tries_again_after_429_and_5xx(server):
    (drawn,) = ask(server, (429, {}), (500, {}), reply("stop", "length"))
    assert drawn == [Completion("#### 7", "end", 4, 2), Completion("#### 7", "length", 4, 3)]
    path, authorization, body, _ = server.seen[2]
    assert (path, authorization) == ("/v1/completions", f"Bearer {KEY}")
    assert body.items() >= {"model": "name", "prompt": "p\na\n", "n": 2, "seed": 3, "stop": ["Q:"]}.items()


def test_the_servers_own_defaults_are_turned_off_unless_it_refuses_those_keys(server, caplog):
    refusal = 400, {"error": "Unrecognized request argument supplied: top_k"}
    ask(server, refusal, reply("stop"), requests=[Request("p")] * 2, concurrency=1)
    first, *later = (body for _, _, body, _ in server.seen)
    assert first.items() >= {"add_special_tokens": False, "top_k": -1, "repetition_penalty": 1}.items()
    assert [first.keys() - body.keys() for body in later] == [{"top_k"}] * 2
    assert caplog.text.count("does not take top_k") == 1


def test_a_chat_prefix_continues_inside_the_assistants_turn(server, smollm2_tokenizer):
    ask(server, reply("stop", "stop"), task=Task(prompt="{problem}", chat=True), tokenizer=SMOLLM2)
    assert smollm2_tokenizer.decode(server.seen[0][2]["prompt"]).endswith("p<|im_end|>\n<|im_start|>assistant\na\n")


def test_concurrency_is_bounded(server):
    assert len(ask(server, reply("stop"), requests=[Request("p")] * 20, concurrency=3)) == 20
    assert max(in_flight for *_, in_flight in server.seen) in (2, 3)


def test_a_prompt_past_the_servers_context_gets_no_completion(server):
    too_long = 400, {"error": "This model's maximum context length is 1024 tokens"}
    requests = [Request("long"), Request("longer"), Request("p")]
    drawn = ask(server, too_long, reply("stop"), too_long, reply("stop"), requests=requests, concurrency=1)
    assert list(map(len, drawn)) == [0, 0, 1]
    assert [body["prompt"] for _, _, body, _ in server.seen] == ["long\n", "1", "longer\n", "p\n"]


@pytest.mark.parametrize(
    "said",
    [
        "max_tokens=512 cannot be greater than max_model_len=max_total_tokens=256. Please request fewer output tokens.",
        "This model's maximum context length is 256 tokens. However, you requested 516 tokens",
    ],
)
def test_a_max_new_tokens_past_the_servers_context_is_refused_and_no_prompt_is_blamed(server, said):
    with pytest.raises(ConfigError, match=r"max_new_tokens=512 leaves no room.*256"):
        ask(server, (400, {"error": said}))


def test_the_time_out_is_a_setting_that_its_error_names():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_PROXY", "127.0.0.1")
        silent_server = SimpleNamespace(url=f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
        with pytest.raises(RunError, match=r"within 0.05 s: raise engine.timeout_seconds"):
            ask(silent_server, timeout_seconds=0.05, retry_seconds=0.01)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((503, {}), r"stayed down or busy for 0.1 s \(status 503"),
        ((401, f"{KEY} is wrong"), r"401 \"\[the key\] is wrong.*OPENAI_API_KEY"),
        ((404, "no such model"), "404.*no such model"),
        (reply("stop"), "1 completions for n=2"),
        (reply("stop", "abort"), "gave no completions"),
    ],
)
def test_a_failure_never_becomes_a_miss(server, answer, message):
    with pytest.raises(RunError, match=message):
        ask(server, answer, retry_seconds=0.1)


def test_the_key_is_neither_saved_nor_printed(server, tmp_path):
    server.script = [(500, KEY), (500, KEY), reply("stop")]
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "p", "answer": 7, "steps": ["a", "b"]}])
    (tmp_path / "task.yaml").write_text("chat: false")
    result = mshep(
        f"label name {tmp_path}/in.jsonl engine.url={server.url} --task {tmp_path}/task.yaml --out {tmp_path}/o"
    )
    assert result.exit_code == 0 and "Retrying" in result.stderr
    assert KEY not in result.output + "".join(path.read_text() for path in tmp_path.iterdir())


def test_special_tokens_are_asked_for_where_the_task_reads_one_and_the_others_are_dropped(server):
    status, content = reply("stop")
    content["choices"][0]["text"] = "a<repo_name>b<file_sep>c<|im_end|>"
    task = Task(think_tags=("<reponame>", "<file_sep>"))
    ((completion,),) = ask(server, (status, content), requests=[Request("p")], task=task, tokenizer=SMOLLM2)
    assert completion.text == "ab<file_sep>c"
    ask(server, (status, content), requests=[Request("p")], task=task)
    ask(server, (status, content), requests=[Request("p")], tokenizer=SMOLLM2)
    assert [body.get("skip_special_tokens") for _, _, body, _ in server.seen] == [False, False, None]
