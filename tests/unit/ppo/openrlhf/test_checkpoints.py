"""The folder of checkpoints as a kill can leave it. tests/cluster kills a live run."""

import pytest

from mshep_rl.ppo.openrlhf.checkpoints import select_whole_checkpoint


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
