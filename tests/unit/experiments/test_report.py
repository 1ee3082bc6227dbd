from matplotlib.colors import to_hex

from mshep_rl.experiments.report import learning_curves


def test_every_arm_has_a_line_of_its_own():
    rows = [{"mshep/accuracy": 0.5, "rollout/num_samples": 8}]
    lines = learning_curves({str(arm): [rows] for arm in range(12)}).axes[0].lines
    assert len({(to_hex(line.get_color()), line.get_linestyle()) for line in lines}) == 12
