"""A user's function that hangs gets a time-out that names it."""

import logging
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import mshep_rl
from mshep_rl.errors import ConfigError
from mshep_rl.ppo import reward_func
from mshep_rl.records import Problem, Solution
from mshep_rl.runtime import time_limit
from mshep_rl.runtime.time_limit import TimedOut
from mshep_rl.shaping.advantages import RolloutBatch, users_advantages
from mshep_rl.shaping.transforms import UserTransform
from mshep_rl.tasks import Task
from tests.helpers import wait_until

HANG = f"{__name__}:hang"
PROBLEM = Problem(id="7", problem="p", answer="4")
SOLUTION = Solution(id="7", problem="p", answer="4", steps=["#### 4"])


def hang(*_):
    threading.Event().wait()


def spin():
    while True:
        with suppress(Exception):
            sum(range(100))


def hang_and_hide_it():
    with suppress(BaseException):
        hang()
    return False


def hang_lazily():
    yield hang()


class Hanging:
    score = hang


def in_a_thread(work):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


@pytest.fixture(params=[lambda work: work(), in_a_thread], ids=["main thread", "other thread"])
def run(request):
    return request.param


@pytest.fixture
def short_limit(monkeypatch):
    monkeypatch.setenv(time_limit.VARIABLE, "0.05")


@pytest.mark.parametrize("function", [hang, spin, hang_and_hide_it, hang_lazily])
def test_a_call_that_does_not_return_times_out_and_the_next_one_works(run, function, monkeypatch):
    def work():
        monkeypatch.setenv(time_limit.VARIABLE, "0.05")
        with pytest.raises(TimedOut, match=r"within 0.05 s.*MSHEP_FUNCTION_TIMEOUT"):
            time_limit.call("mine", function)
        monkeypatch.delenv(time_limit.VARIABLE)
        return time_limit.call("mine", int, "11", base=2)

    assert run(work) == 3


def test_an_endless_loop_does_not_outlive_its_call(short_limit):
    threads = []
    with pytest.raises(TimedOut):
        in_a_thread(lambda: time_limit.call("mine", lambda: threads.append(threading.current_thread()) or spin()))
    wait_until(lambda: not threads[0].is_alive())


def test_a_regular_expression_that_backtracks_times_out(short_limit):
    with pytest.raises(TimedOut):
        time_limit.call("mine", re.match, "(a+)+b", "a" * 80)


USES = {
    "checker": lambda: Task(checker=HANG).check(PROBLEM, "4"),
    "step rule": lambda: Task(step_rule=HANG).split("text"),
    "scorer": lambda: mshep_rl.load_scorer(HANG).score([("p", ["a"])]),
    "scorer of batches": lambda: mshep_rl.load_scorer(f"{__name__}:Hanging").score([("p", ["a"])]),
    "transform": lambda: UserTransform(type=HANG)([0.5]),
    "estimator": lambda: users_advantages(
        HANG, RolloutBatch(np.zeros((1, 1)), np.ones((1, 1), bool), [[0]], 1, 1.0, 1.0)
    ),
    "labeller": lambda: mshep_rl.label(None, [SOLUTION], method=HANG, task=Task()),
    "reward_func": lambda: reward_func.call(HANG, "query", "prompt", "label"),
}


@pytest.mark.parametrize("kind", USES)
def test_each_kind_of_function_is_named_with_its_row(kind, short_limit):
    with pytest.raises(TimedOut, match=rf"{__name__}:[hH]ang\w* timed out on \w+"):
        USES[kind]()


def test_of_two_nested_functions_the_one_that_hangs_is_named(run, monkeypatch):
    monkeypatch.setenv(time_limit.VARIABLE, "0.6")
    scorer = mshep_rl.load_scorer(lambda problem, steps: USES["checker"]())
    with pytest.raises(TimedOut, match=f"{HANG} timed out on problem 7"):
        run(lambda: scorer.score([("p", ["a"])]))


def test_the_time_of_our_own_work_does_not_count(run, monkeypatch):
    monkeypatch.setenv(time_limit.VARIABLE, "0.5")

    def labeller():
        with time_limit.paused():
            time.sleep(1)
        return "done"

    assert run(lambda: time_limit.call("mine", labeller)) == "done"


def test_a_function_keeps_its_own_alarm():
    def with_an_alarm():
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        with pytest.raises(ZeroDivisionError):
            hang()
        return "done"

    before = signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    try:
        assert time_limit.call("mine", with_an_alarm) == "done"
    finally:
        signal.signal(signal.SIGALRM, before)


def test_a_thread_has_one_helper_which_ends_with_it():
    first, second = in_a_thread(lambda: [time_limit.call("mine", threading.current_thread) for _ in range(2)])
    assert first is second
    wait_until(lambda: not first.is_alive())


def test_a_slow_call_is_named_before_its_limit(monkeypatch, caplog):
    monkeypatch.setattr(time_limit, "STALLED_S", 0.01)
    with caplog.at_level(logging.INFO, "mshep_rl"):
        time_limit.call("slow:one", wait_until, lambda: "A call of slow:one has taken" in caplog.text)


@pytest.mark.parametrize("value", ["soon", "0", "nan", "inf"])
def test_a_wrong_limit_is_refused_with_the_config(value, monkeypatch):
    monkeypatch.setenv(time_limit.VARIABLE, value)
    with pytest.raises(ConfigError, match="MSHEP_FUNCTION_TIMEOUT must be a number of seconds"):
        mshep_rl.load_task({"checker": HANG})


IN_A_THREAD = "ThreadPoolExecutor(1).submit(time_limit.call, 'mine', culprit).result()"


@pytest.mark.parametrize(
    ("body", "call", "last_words"),
    [
        ("time.sleep(1e6)", IN_A_THREAD, "did not return within"),
        ("re.match('(a+)+b', 'a' * 80)", IN_A_THREAD, "in culprit"),
        ("while True:\n  try: time.sleep(1e6)\n  except: pass", "time_limit.call('mine', culprit)", "in culprit"),
    ],
    ids=["left behind", "holds the GIL", "catches everything"],
)
def test_the_process_ends_whatever_the_function_does(body, call, last_words, short_limit):
    program = "import re, time\nfrom concurrent.futures import ThreadPoolExecutor\n"
    program += "from mshep_rl.runtime import time_limit\n"
    program += f"time_limit.GRACE_S = 2\ndef culprit():\n {body}\n{call}"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300, check=False)
    assert ended.returncode == 1 and last_words in ended.stderr
