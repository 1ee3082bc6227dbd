import subprocess
import sys

import psutil
import pytest

from mshep_rl.runtime import processes
from tests.helpers import alive, wait_until

# Starts a sleeper that ignores SIGTERM, and prints its id.
PARENT = """
import signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session={own_session})
print(child.pid)
time.sleep({seconds})
"""


@pytest.mark.parametrize(("own_session", "seconds"), [(False, 0), (True, 60)], ids=["orphan", "own session"])
def test_no_descendant_outlives_the_block(tmp_path, monkeypatch, own_session, seconds):
    monkeypatch.setattr(processes, "GRACE_S", 0.1)
    log = tmp_path / "log"
    with processes.supervised(["-c", PARENT.format(own_session=own_session, seconds=seconds)], log) as parent:
        sleeper = psutil.Process(int(wait_until(lambda: log.read_text().endswith("\n") and log.read_text())))
        if not seconds:
            parent.wait()
        assert alive(sleeper)
    assert parent.poll() is not None
    assert not alive(sleeper)


def test_a_log_holds_no_secret_and_no_escape_code_and_is_whole_once_its_child_has_ended(tmp_path):
    code = (
        "import os; print('x\\n' * 20000, '\\x1b[31mred\\x1b[0m \\x1b]0;title\\x07', os.environ['HF_TOKEN'],"
        " 'http://me:pw@host', end='')"
    )
    with processes.supervised(["-c", code], tmp_path / "log", env={"HF_TOKEN": "MADEUP-TOKEN"}) as child:
        wait_until(lambda: child.poll() is not None)
        assert (tmp_path / "log").read_text().splitlines()[-1] == r" red \x1b]0;title\x07 *** http://***@host"


@pytest.mark.skipif(sys.platform != "linux", reason="needs PR_SET_PDEATHSIG")
def test_a_child_ends_when_its_owner_is_killed_outright(tmp_path):
    code = (
        "import pathlib, sys; from mshep_rl.runtime.processes import supervised\n"
        "with supervised(['-c', 'import time; time.sleep(60)'], pathlib.Path(sys.argv[1])) as child:\n"
        "    print(child.pid, flush=True); child.wait()"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "log"], stdout=subprocess.PIPE) as owner:
        child = psutil.Process(int(owner.stdout.readline()))
        owner.kill()
    assert wait_until(lambda: not alive(child), 10)
