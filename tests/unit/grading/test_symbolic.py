import asyncio
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mshep_rl.grading import grade_answer, symbolic


def logarithm(k):
    """Needs the worker, and is right only for 3."""
    return grade_answer(rf"\log_2 {2**k} + 0 \cdot {random.random()}", "3").correct


def test_a_runaway_comparison_is_killed_and_reported_and_the_grader_goes_on(monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(symbolic, "TIME_LIMIT_S", 0.2)
        assert grade_answer(r"\sin(9^{9^{9^{9}}})", "1").reason == "timeout"
    assert "timed out" in caplog.text
    assert logarithm(3)


def test_the_time_that_a_worker_waits_for_a_processor_does_not_count(monkeypatch):
    logarithm(3)
    monkeypatch.setattr(symbolic, "TIME_LIMIT_S", 0.8)
    workers = [child for child in psutil.Process().children() if "sympy_worker" in " ".join(child.cmdline())]
    for worker in workers:
        os.killpg(worker.pid, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        verdict = pool.submit(lambda: grade_answer(r"\log_2 8, \log_2 16", "3, 4.0"))
        time.sleep(1)
        for worker in workers:
            os.killpg(worker.pid, signal.SIGCONT)
    assert verdict.result().correct


def test_threads_and_an_event_loop_each_get_their_own_verdict():
    async def on_the_loop():
        return logarithm(3)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(logarithm, [*range(6)] * 3)) == [k == 3 for k in range(6)] * 3
    assert asyncio.run(on_the_loop())


def test_a_worker_that_was_killed_is_replaced():
    logarithm(3)
    for worker in [child for child in psutil.Process().children() if "sympy_worker" in " ".join(child.cmdline())]:
        os.killpg(worker.pid, 9)
        os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)
    assert logarithm(3)


ZERO = r"(\ln 6 - \ln 2 - \ln 3)"


@pytest.mark.parametrize(
    "answer", [rf"\pi {ZERO}", rf"\sqrt{{{ZERO}}}", rf"\frac{{1}}{{{ZERO}}}", f"10^{{400}} {ZERO}"]
)
@pytest.mark.parametrize("gold", ["7", "x^2 + 1", r"\frac{1}{3^{70}}"])
def test_a_part_that_cancels_does_not_make_an_answer_equal_to_every_other(answer, gold):
    assert not grade_answer(answer, gold).correct and not grade_answer(gold, answer).correct


@pytest.mark.parametrize(
    ("answer", "gold"),
    [(ZERO, "0"), (rf"7 + \pi {ZERO}", "7"), (r"10^{400} (\ln 2 + \ln 3)", r"10^{400} \ln 6")],
)
def test_an_answer_with_a_part_that_cancels_equals_its_own_value(answer, gold):
    assert grade_answer(answer, gold).correct


def test_model_text_never_reaches_eval():
    """Python's audit hook sees all that is compiled, which `eval` must do first."""
    script = r"""
import sys
from mshep_rl.grading.sympy_worker import equal
compiled = []
sys.addaudithook(lambda event, args: event == "compile" and compiled.append(str(args[0])))
eval("'canary'")
for text in ("__import__('canary')", r"\text{canary}", r"\sin(\text{canary()})", "x_{canary}", r"\mathit{canary}(2)",
             r"\operatorname{canary}(1)", r"\begin{pmatrix}\text{canary}\end{pmatrix}", r"\variable{canary}"):
    equal(text, "1")
print(sum("canary" in source for source in compiled))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1"]
