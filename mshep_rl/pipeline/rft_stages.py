"""RFT, the paper's baseline: fine-tuning on the SFT model's own right answers, from PPO's prompts and budget."""

from collections import Counter

from mshep_rl.data import read_solutions, write_records
from mshep_rl.errors import RunError
from mshep_rl.generation import Sampling, deduplicate, sample_solutions
from mshep_rl.models import load_model
from mshep_rl.pipeline.budget import budget, prompts_for
from mshep_rl.pipeline.job import Job, Report
from mshep_rl.records import Problem, Solution

RIGHT = "right.jsonl"


def rollouts(job: Job) -> Report:
    allowed, prompts = budget(job.recipe), prompts_for(job)
    drawing = allowed.model_dump(include={"temperature", "top_p", "max_new_tokens"})
    n, sampling = allowed.samples, Sampling(batch_size=job.recipe.sample.batch_size, **drawing)
    turns, problems = Counter(problem.id for problem in prompts), {problem.id: problem for problem in prompts}
    sampled: list[Solution] = []
    with job.generator("sft") as generator:
        for repeats in sorted(set(turns.values())):  # A problem's draws come from one seed, so it is asked once.
            chosen = [problem for problem in problems.values() if turns[problem.id] == repeats]
            sampled += sample_solutions(generator, chosen, n * repeats, sampling, job.seed, "rollouts")
    if not (right := deduplicate(solution for solution in sampled if solution.correct)):
        raise RunError(f"none of the {len(sampled)} rollouts is right, so RFT has nothing to train on")
    write_records(job.out / RIGHT, right)
    return {"rollouts": len(sampled), "right": len(right)}


def rft(job: Job) -> Report:
    from mshep_rl.training.sft import fine_tune

    right = read_solutions(job.root / "rollouts" / RIGHT)
    problems = [Problem(id=row.id, problem=row.problem, answer=row.answer, solution=row.text) for row in right]
    model, tokenizer = load_model(job.root / "sft", training=True)
    return fine_tune(model, tokenizer, problems, job.recipe.task, job.recipe.on_cpu(job.recipe.rft), job.seed, job.out)
