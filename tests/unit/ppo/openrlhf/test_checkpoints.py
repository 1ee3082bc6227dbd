"""Which checkpoint a run resumes from, and what it restores. tests/cluster kills a live run."""

from types import SimpleNamespace

import pytest
import torch

from mshep_rl.errors import ConfigError
from mshep_rl.ppo.openrlhf import checkpoints
from mshep_rl.ppo.openrlhf.checkpoints import check_resume, select_whole_checkpoint
from tests.unit.ppo.fakes import plan_of


def save(folder, whole, begun=(), latest=None):
    for step in (*whole, *begun):
        (folder / f"global_step{step}").mkdir(parents=True)
    for step in whole:
        (folder / f"global_step{step}" / "metric.json").touch()
    if latest or whole:
        (folder / "latest").write_text(f"global_step{latest or whole[-1]}")


@pytest.mark.parametrize(
    ("actor", "critic", "step"),
    [
        (([2, 4],), ([2, 4],), 4),
        (([2, 4],), ([2], [4]), 2),
        (([8], [10], 10), ([8, 10],), 8),
        (([8, 10], [], 8), ([8, 10], [], 8), 8),  # The user has gone back on purpose.
        (([8, 10], [12]), ([10, 12],), 10),
    ],
)
def test_both_models_resume_from_one_whole_checkpoint(actor, critic, step, tmp_path):
    save(tmp_path / "_actor", *actor)
    save(tmp_path / "_critic", *critic)
    before = len(list(tmp_path.glob("*/*global_step*")))
    select_whole_checkpoint(tmp_path)
    assert [path.read_text() for path in tmp_path.glob("*/latest")] == [f"global_step{step}"] * 2
    assert all((path / "metric.json").exists() for path in tmp_path.glob("_*/global_step*"))
    assert len(list(tmp_path.glob("*/*global_step*"))) == before


def test_a_run_whose_first_checkpoint_is_unfinished_starts_anew(tmp_path):
    save(tmp_path / "_actor", [2])
    save(tmp_path / "_critic", [], [2])
    select_whole_checkpoint(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["unfinished"]


def saved_by(flags=""):
    return plan_of(flags).rewards.describe()


def resume(saved, flags=""):
    return check_resume(saved, saved_by(flags), "ckpt")


def test_a_checkpoint_of_the_same_values_is_resumed_wherever_they_came_from():
    assert resume(saved_by(), "--algo.kl.init_coef 0.04") is None


def test_a_model_of_another_name_is_warned_of():
    assert "trained with {'prm': 'URL'}" in resume(saved_by(), "--mshep.prm OTHER")


@pytest.mark.parametrize(
    ("flags", "change"), [("--algo.advantage.lambd 0.9", "lambda was 1.0"), ("--mshep.env gsm8k", "was answer_is")]
)
def test_a_checkpoint_of_other_rewards_is_refused(flags, change):
    with pytest.raises(ConfigError, match=change):
        resume(saved_by(), flags)


def test_a_checkpoint_with_no_rewards_of_ours_is_refused():
    with pytest.raises(ConfigError, match="not trained on --mshep rewards"):
        resume(None)


def test_a_checkpoint_of_the_first_release_has_the_pooled_baseline():
    flags = "--algo.advantage.estimator group_norm"
    earlier = saved_by(flags)
    del earlier["shaping"]["advantage.baseline"]
    assert resume(earlier, f"{flags} --mshep.shaping.advantage.baseline pooled") is None
    with pytest.raises(ConfigError, match="baseline was pooled"):
        resume(earlier, f"{flags} --mshep.shaping.advantage.baseline total")


def test_a_resumed_run_knows_a_served_model_by_its_digest_and_not_by_its_url():
    saved = saved_by() | {"served": {"prm": "first"}}
    assert check_resume(saved, saved | {"models": {"prm": "MOVED"}}, "ckpt") is None
    with pytest.raises(ConfigError, match="another PRM than is served now"):
        check_resume(saved, saved | {"served": {"prm": "second"}}, "ckpt")


class Process:
    """A Ray actor that runs its calls in this process. It is a rank, and an engine too."""

    def __init__(self, seeds_drawn):
        self.llm, self.seeds_drawn = self, seeds_drawn
        self.__ray_call__ = SimpleNamespace(remote=lambda function, *arguments: function(self, *arguments))

    def draw_seeds(self, count):
        self.seeds_drawn += count


def trainer_of(process):
    actor = SimpleNamespace(_actor_handlers=[process])
    return SimpleNamespace(vllm_engines=[process], actor_model_group=actor, critic_model_group=None)


def test_the_engine_and_the_ranks_go_on_with_their_random_numbers(monkeypatch):
    monkeypatch.setattr(checkpoints.ray, "get", list)
    states = checkpoints.random_states(trainer_of(Process(seeds_drawn=40)))
    next_draw = torch.rand(3)
    resumed = Process(seeds_drawn=2)
    checkpoints.restore_random_states(trainer_of(resumed), states)
    assert list(states) == ["engine", "actor", "critic"]  # Checkpoints hold these keys.
    assert resumed.seeds_drawn == 40 and torch.equal(torch.rand(3), next_draw)
