"""The method `monte_carlo`'s checks and reports. ../monte_carlo/ tests its machinery."""

import pytest

from mshep_rl.errors import ConfigError
from mshep_rl.generation.engine import Generators
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.labeling import Label
from mshep_rl.labeling.methods.monte_carlo import check_room
from mshep_rl.labeling.run import label_to_file
from mshep_rl.tasks import Task
from tests.unit.labeling.fakes import Scripted, solution

LONG = [solution("#1\n", "1 " * 600)]


def test_the_default_limit_is_refused_for_solutions_that_pass_it():
    with pytest.raises(ConfigError, match=r"max_new_tokens=512 \(the median is 600 tokens"):
        check_room(LONG, new_tokenizer(), Label(), refuse=True)


@pytest.mark.parametrize(("limit", "warns"), [(512, True), (700, False)])
def test_a_limit_that_the_user_chose_is_only_warned_of(limit, warns, caplog):
    check_room(LONG, new_tokenizer(), Label(max_new_tokens=limit), refuse=True)
    assert ("will be cut off" in caplog.text) == warns


def test_a_check_that_finds_no_fault_is_reported_too(tmp_path, monkeypatch):
    monkeypatch.setattr("mshep_rl.labeling.labeller.load_generator", lambda *_: Scripted({"a\n": "7"}))
    settings = Label(strategy="fast", check_share=1)
    report = label_to_file(Generators([tmp_path], Task()), [solution("a", "#### 7")], settings, 0, tmp_path / "out")
    assert (report["checked_solutions"], report["faulty_solutions"]) == (1, 0)
