"""What the label stage tells a dry run."""

import json

import pytest

from tests.helpers import mshep


def label_size(keys, folder):
    line = f"run lab data.train_problems=50 sample.n=15 {keys} --until label --dry-run --json --out {folder}/run"
    return json.loads(mshep(line).stdout)["sizes"]["label"]


def test_each_strategy_gives_its_own_bound(tmp_path):
    exact, adaptive = (label_size(f"label.strategy={name}", tmp_path) for name in ("exact", "adaptive"))
    assert exact["completions"] == pytest.approx(50 * 15 * 5.5 * 8, rel=0.15)
    assert adaptive["completions"] < 0.8 * exact["completions"]


def test_a_method_that_draws_nothing_gives_no_completions(tmp_path):
    assert label_size("label.method=outcome", tmp_path) == {"problems": 50, "solutions": 750}
