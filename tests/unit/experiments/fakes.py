"""Made-up results of runs, and the arms of the shipped studies."""

from pathlib import Path

from mshep_rl.experiments.ablation import load_ablation
from mshep_rl.experiments.comparison import compare
from mshep_rl.pipeline.results import Run

STUDIES = ("completer", "data-size", "model-size", "retrain", "transfer")


def arms(name, *overrides):
    ablation = load_ablation(name, overrides)
    return {arm: ablation.recipe_for(arm, 0) for arm in ablation.names}


def verification(**accuracies):
    return {"n": 4, "pass_at_1": 0.4, "pass_at_n": 1.0, "self_consistency": 0.5, **accuracies}


def run(**results):
    return Run(folder=Path("run"), seconds={}, warnings=[], **results)


def trained_run(policy, accuracy, **more):
    """Returns the results of a run whose policy has this test accuracy."""
    return run(
        policy=policy, greedy={"sft": 0.1, policy: accuracy}, verification=verification(prm=0.9, orm=0.7), **more
    )


def verified_run(prm, solutions, orm=0.6, with_a_further_test=True, **more):
    """Returns the results of a run that trains no policy, and whose PRM has this best-of-N accuracy."""
    longer = {"problems": 1, "greedy": {"sft": 0.1}, "verification": verification(prm=prm / 2, orm=orm)}
    return run(
        policy="sft",
        greedy={"sft": 0.4},
        validation={"greedy": {"sft": 0.4}},
        verification=verification(prm=prm, orm=orm),
        sampling={"problems": 1, "sampled": solutions, "distinct": solutions, "accuracy": 0.5},
        tests={"longer": longer} if with_a_further_test else {},
        **more,
    )


def ppo_against_orm_ppo():
    """Returns the results of two arms over three seeds, one of which failed in the arm `step`."""
    outcomes = {("orm", seed): trained_run("orm_ppo", accuracy) for seed, accuracy in enumerate([0.2, 0.5, 0.8])}
    outcomes["step", 0] = trained_run("step_ppo", 0.3)
    outcomes["step", 1] = "it broke"
    outcomes["step", 2] = trained_run("step_ppo", 0.92)
    return compare(["step", "orm"], [0, 1, 2], outcomes, "orm", 0.8)
