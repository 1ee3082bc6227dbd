"""The stages between reading the data and PPO, and the one after. Each imports torch only when it runs."""

import logging

from mshep_rl import verification
from mshep_rl.data import iter_solutions, read_solutions, write_records
from mshep_rl.generation import Sampling, sample_solutions
from mshep_rl.intervals import paired
from mshep_rl.models import load_model
from mshep_rl.pipeline.job import Job, Report
from mshep_rl.pipeline.recipe import LAB_MODEL
from mshep_rl.pipeline.streaming import Crew, label_to_file, sample_to_file

logger = logging.getLogger(__name__)

HELD_OUT = ("validation", "test")
SOLUTIONS, LABELS = "solutions.jsonl", "labels.jsonl"


def sft(job: Job) -> Report:
    from mshep_rl.lab.model import most_operations, new_model
    from mshep_rl.training.sft import fine_tune

    recipe = job.recipe
    problems = job.problems(recipe.split_for("sft"))
    if recipe.model == LAB_MODEL:
        model, tokenizer = new_model(job.seed, most_operations(problems))
    else:
        model, tokenizer = load_model(recipe.model, training=True)
    return fine_tune(model, tokenizer, problems, recipe.task, recipe.on_cpu(recipe.sft), job.seed, job.out)


def sample(job: Job) -> Report:
    recipe, settings = job.recipe, job.recipe.sample
    engine = recipe.on_cpu(settings.engine or recipe.engine)
    crew = Crew([job.root / "sft", *settings.models], recipe.task, engine, recipe.workers)
    counts = sample_to_file(crew, job.problems("train"), settings, job.seed, job.out / SOLUTIONS)
    return counts | {"distinct": counts["written"], "accuracy": counts["correct"] / counts["sampled"]}


def label(job: Job) -> Report:
    recipe, settings = job.recipe, job.recipe.label
    engine = recipe.on_cpu(settings.engine or recipe.engine)
    crew = Crew([settings.completer or job.root / "sft"], recipe.task, engine, 1 if engine.url else recipe.workers)
    return label_to_file(crew, iter_solutions(job.root / "sample" / SOLUTIONS), settings, job.seed, job.out / LABELS)


def prm(job: Job) -> Report:
    return _train_judge(job, f"label/{LABELS}")


def orm(job: Job) -> Report:
    return _train_judge(job, f"label/{LABELS}" if job.recipe.given.labels else f"sample/{SOLUTIONS}")


def _train_judge(job: Job, file: str) -> Report:
    from mshep_rl.training.reward_model import train_reward_model

    base, settings = job.recipe.reward_base or job.root / "sft", job.recipe.on_cpu(getattr(job.recipe, job.name))
    return train_reward_model(base, read_solutions(job.root / file), job.recipe.task, settings, job.seed, job.out)


def verify(job: Job) -> Report:
    report = _compare_verifiers(job, "sft", HELD_OUT)
    warn_of_weak_judges(report["validation"])
    return report


def verify_policy(job: Job) -> Report:
    return dict(_compare_verifiers(job, job.recipe.method, ("test",))["test"])


def _compare_verifiers(job: Job, policy: str, splits: tuple[str, ...]) -> Report:
    from mshep_rl.scoring.model import RewardModel

    settings, kinds = job.recipe.verify, job.recipe.judges
    problems = {split: job.problems(job.recipe.split_for("verify") if split == "test" else split) for split in splits}
    with job.generator(policy) as generator:  # vLLM holds the whole GPU until it is closed.
        pools = {
            split: sample_solutions(generator, problems[split], settings.n, settings, job.seed, f"{split} candidates")
            for split in splits
        }
    judges = {name: RewardModel(job.judge(name), cpu_dtype=job.recipe.cpu_dtype) for name in kinds}
    report = {}
    for split, candidates in pools.items():
        for name, judge in judges.items():
            candidates = judge.score_solutions(candidates, f"{split} {name.upper()} scores")
        write_records(job.out / f"{split}.jsonl", candidates)
        graded = verification.pools_of(candidates, job.recipe.task, kinds)
        report[split] = {"n": settings.n, **verification.verify(graded)}
    return report


def warn_of_weak_judges(validation: dict[str, float]) -> None:
    for name in ("prm", "orm"):
        if name in validation and validation[name] <= validation["self_consistency"]:
            logger.warning(
                f"The {name.upper()} has not beaten majority voting on the validation problems (best of "
                f"{validation['n']}: {validation[name]:.1%}, vote: {validation['self_consistency']:.1%}), so do not "
                f"trust its scores or a reward made from them. Give it more data or more {name}.steps."
            )


def evaluate(job: Job) -> Report:
    """Reports each model's greedy accuracy, and the policy's gain over SFT, problem by problem."""
    recipe = job.recipe
    greedy = Sampling(temperature=0, **recipe.evaluate.model_dump(exclude={"sft"}))
    models = {"sft": "sft"} if recipe.evaluate.sft else {}
    models[recipe.method] = recipe.policy
    report: Report = {split: {} for split in HELD_OUT}
    correct = {}
    for stage, name in models.items():
        with job.generator(stage) as generator:
            for split in HELD_OUT:
                answers = sample_solutions(generator, job.problems(split), 1, greedy, what=f"{split} answers of {name}")
                write_records(job.out / f"{name}_{split}.jsonl", answers)
                report[split][name] = verification.accuracy(answers)
                correct[name, split] = [bool(answer.correct) for answer in answers]
    if len(models) == 2:
        report["gain"] = paired(correct[recipe.policy, "test"], correct["sft", "test"])
    return report
