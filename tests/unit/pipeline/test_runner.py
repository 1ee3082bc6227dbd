from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.runner import GpuPool
from mshep_rl.runtime import machine
from tests.helpers import stage_of


def test_stages_side_by_side_never_share_a_gpu(monkeypatch):
    monkeypatch.setattr(machine, "gpu_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    recipe, pool = load_recipe("lab", ["ranks=2"]), GpuPool(jobs=2)
    label, prm, orm = (stage_of(recipe, name) for name in ("label", "prm", "orm"))
    assert [pool.take(stage)["CUDA_VISIBLE_DEVICES"] for stage in (label, orm)] == ["4", "6,7"]
    pool.give_back("label")
    assert not pool.has_room(prm)
    pool.give_back("orm")
    assert pool.has_room(prm)
