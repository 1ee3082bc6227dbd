"""Both vLLM generators against the real thing, and against transformers. `make test-vllm` runs these."""

import json
import os
import subprocess
import sys
from contextlib import closing, suppress

import httpx
import pytest

from mshep_rl.data import read_solutions, write_jsonl
from mshep_rl.errors import RunError
from mshep_rl.generation import Engine, Request, Sampling, load_generator
from mshep_rl.generation.engine import Generators
from mshep_rl.labeling.run import load_labeller
from mshep_rl.labeling.settings import Label
from mshep_rl.records import Solution
from mshep_rl.runtime.processes import free_port, log_tail, supervised
from mshep_rl.tasks import Task, load_task
from tests.conftest import SMOLLM2
from tests.helpers import wait_until

os.environ.update(VLLM_CPU_KVCACHE_SPACE="1", VLLM_CPU_OMP_THREADS_BIND="nobind", VLLM_HOST_IP="127.0.0.1")
os.environ.update(VLLM_NO_USAGE_STATS="1", GLOO_SOCKET_IFNAME="lo", NO_PROXY="127.0.0.1", OPENAI_API_KEY="for-the-test")

TASK, CONTEXT = load_task("gsm8k"), 256
OPTIONS = {"enforce_eager": True, "dtype": "float32", "max_model_len": CONTEXT}
COUNTING = Request("Count from 1 to 20.", "1, 2, 3, 4,")
GREEDY = Sampling(temperature=0, max_new_tokens=12)


@pytest.fixture(scope="module", params=["in process", "server"])
def engine(request, tmp_path_factory):
    if request.param == "in process":
        yield Engine(backend="vllm", vllm=OPTIONS)
        return
    port = free_port()
    flags = (
        f"--model {SMOLLM2} --host 127.0.0.1 --port {port} --enforce-eager --dtype float32 --max-model-len {CONTEXT}"
    )
    log, key = tmp_path_factory.mktemp("vllm") / "log", {"VLLM_API_KEY": os.environ["OPENAI_API_KEY"]}

    def is_up():
        assert process.poll() is None, log_tail(log, 40)
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success

    with supervised(["-m", "vllm.entrypoints.openai.api_server", *flags.split()], log, env=key) as process:
        wait_until(is_up, 600)
        yield Engine(url=f"http://127.0.0.1:{port}/v1")


@pytest.fixture(scope="module")
def generator(engine):
    with closing(load_generator(SMOLLM2, TASK, engine)) as generator:
        yield generator


def test_greedy_continuations_and_their_counts_equal_transformers(generator):
    requests = [COUNTING, Request("What is the capital of France?", n=2), Request("Say <|im_end|>.", "<|im_end|> is")]
    expected = load_generator(SMOLLM2, TASK, Engine(backend="transformers")).generate(requests, GREEDY)
    assert generator.generate(requests, GREEDY) == expected
    assert expected[0][0].text.startswith(" 5, 6") and [row[0].finish for row in expected[:2]] == ["length", "end"]


def test_n_and_seeds(generator):
    story = [Request("Tell a story.", "Once", n=4, seed=seed) for seed in (1, 1, 100)]
    first, again, other = ([c.text for c in row] for row in generator.generate(story, Sampling(max_new_tokens=12)))
    assert first == again != other and len(set(first)) == 4


def test_a_stop_string(generator):
    ((completion,),) = generator.generate([COUNTING], GREEDY.model_copy(update={"stop": (", 7",)}))
    assert (completion.text, completion.finish) == (" 5, 6", "stop")


def test_a_stop_string_that_is_a_special_token(generator):
    """After a turn's end, the model opens the next turn with a special token that is not its end token."""
    task, generator.task = generator.task, Task(prompt="<|im_start|>user\n{problem}<|im_end|>\n")
    try:
        sampling = GREEDY.model_copy(update={"stop": ("<|im_start|>",)})
        ((completion,),) = generator.generate([Request("Hello.")], sampling)
    finally:
        generator.task = task
    assert (completion.text, completion.finish, completion.generated_tokens) == ("", "stop", 1)


def test_a_prefix_that_is_too_long_does_not_harm_its_batch(generator):
    requests = [Request("Count.", "1 " * count) for count in (300, 107, 3)]  # The second fits, but not with its answer.
    assert list(map(len, generator.generate(requests, GREEDY))) == [0, 0, 1]


def test_mshep_label_prints_its_ledger_alone(engine, tmp_path):
    steps = ["2 + 2 = 4\n#### ", "4"], ["1 " * 300, "#### 4"]
    write_jsonl(tmp_path / "in.jsonl", [{"problem": "What is 2 + 2?", "answer": 4, "steps": own} for own in steps])
    arguments = [SMOLLM2, tmp_path / "in.jsonl", "strategy=paper", "n=8", "max_new_tokens=8", "--task", "gsm8k"]
    arguments += [f"engine={engine.model_dump_json()}", "--out", tmp_path / "out.jsonl", "--json"]
    ledger = json.loads(subprocess.check_output([sys.executable, "-m", "mshep_rl", "label", *arguments]))
    assert (ledger["completions"], ledger["too_long_solutions"]) == (8, 1)
    assert [row.rollouts for row in read_solutions(tmp_path / "out.jsonl")] == [[8, 0], None]


def test_a_judges_reply_becomes_labels(engine):
    """So small a judge proves only the plumbing. It goes on with a list that repeats one verdict."""
    prompt = "{problem} {steps}" + "\nVerdict: \\boxed{-1}" * 5
    rows = [
        Solution(id=str(k), problem=f"{k}.", answer="4", steps=steps) for k, steps in enumerate((["4"], ["1 " * 300]))
    ]
    labeling = Label(method="judge", judge={"prompt": prompt, "chat": False, "max_new_tokens": 16, "stop": ["\n"]})
    with load_labeller(Generators([SMOLLM2], TASK, engine), labeling) as labeller:
        labelled, ledger = labeller.label_all(rows)
    assert [row.labels for row in labelled] == [[True], None]
    assert (ledger.completions, ledger.too_long_solutions) == (1, 1)


def test_a_wrong_key(engine, monkeypatch):
    if not engine.url:
        pytest.skip("only a server takes a key")
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    with pytest.raises(RunError, match="401"):
        load_generator(SMOLLM2, TASK, engine).generate([COUNTING], GREEDY)
