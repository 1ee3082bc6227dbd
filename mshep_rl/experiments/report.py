"""Writes report.html for a run or an ablation: one file that needs no network and runs no script."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure

from mshep_rl import config
from mshep_rl.auditing.results import tables as audit_tables
from mshep_rl.config import user_code, yaml_text
from mshep_rl.data import read_solutions, write_text
from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import ConfigError, printable
from mshep_rl.evaluation.verification import CurvePoint, accuracy_curve, plot_curve, pools_of
from mshep_rl.experiments import summary
from mshep_rl.experiments.ablation import ABLATION_FILE, folder_of
from mshep_rl.experiments.comparison import AblationResults
from mshep_rl.experiments.report_tokens import last_batch
from mshep_rl.lab.model import WIDTHS
from mshep_rl.pipeline import runner
from mshep_rl.pipeline.recipe import CONFIG_FILE, Recipe
from mshep_rl.pipeline.results import RESULTS_FILE, Run, read_run
from mshep_rl.pipeline.stage import in_round
from mshep_rl.pipeline.stage_record import StageRecord
from mshep_rl.pipeline.stages.audit import AUDIT_FILE
from mshep_rl.pipeline.stages.evaluation import CURVE_DRAWS, CURVE_FILE
from mshep_rl.ppo.metrics import METRICS_FILE, SAMPLES_FILE, VALIDATION_FILE
from mshep_rl.records import Row
from mshep_rl.runtime import credentials

REPORT_FILE = "report.html"

RunsByArm = dict[str, list[Run]]
"""Each arm's finished runs. Only the stages that their results name are read, since others may be of other settings."""
Curves = Mapping[str, Sequence[Sequence[Row]]]
"""For each arm and seed, the rows of PPO's metrics.jsonl. Some rows also have a `validation` accuracy."""

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's colours, which stay apart for colour-blind readers."""
_DASHES = ("-", "--", ":", "-.")
_PANELS = {
    "mshep/reward": "reward",
    "mshep/accuracy": "accuracy",
    "mshep/steps": "steps a response",
    "kl": "KL a token",
}


def run_and_report(recipe: Recipe, out: Path, until: str | None = None) -> Run:
    """Runs the recipe's stages that `out` lacks and writes its report, for both `mshep run` and `mshep_rl.run`."""
    run = runner.run(recipe, out, until)
    write_report(out.expanduser())
    return run


@user_code.only_reading()
def write_report(root: Path) -> Path:
    """Writes a folder's report, and returns its path. The folder may be anyone's, so no code that it names is run."""
    is_ablation = (root / ABLATION_FILE).is_file()
    if not (root / RESULTS_FILE).is_file() or not (is_ablation or (root / CONFIG_FILE).is_file()):
        raise ConfigError(f"{root} is not the folder of a run or an ablation")
    if is_ablation:
        results = AblationResults.read(root)
        arms = _finished_runs(results, root)
        runs = [run for seeds in arms.values() for run in seeds]
        what_ran = f"{len(arms)} arms × {len(results.seeds)} seeds of {_model_and_data(runs[0])}." if runs else ""
        finding = summary.ablation_finding(results)
        tables = summary.ablation_tables(results)
        warnings = [f"{run.folder.relative_to(root)}: {warning}" for run in runs for warning in run.warnings]
        for name, arm in results.arms.items():
            warnings += [f"{name}/seed-{seed} failed: {error}" for seed, error in arm.failed.items()]
    else:
        run = read_run(root)
        arms = {run.policy: [run]}
        runs = [run]
        what_ran = f"Seed {run.recipe.seed} of {_model_and_data(run)}."
        if run.ppo:
            what_ran += f" PPO took {run.ppo.rollouts:,} rollouts in {run.ppo.iterations} iterations."
        finding = summary.run_finding(run)
        tables = [summary.run_table(run)]
        warnings = run.warnings

    config_files = [root / ABLATION_FILE] if is_ablation else []
    config_files += [seeds[0].folder / CONFIG_FILE for seeds in arms.values() if seeds]
    configs = {file.relative_to(root): _without_secrets(file) for file in config_files}

    trained = {arm: [run for run in seeds if _ppo_folders(run)] for arm, seeds in arms.items()}
    trained = {arm: seeds for arm, seeds in trained.items() if seeds}
    curves = {arm: [_iterations(run) for run in seeds] for arm, seeds in trained.items()}
    labelled = _distinct(arms, "label")

    page = _template().render(
        title=root.resolve().name,
        is_ablation=is_ablation,
        what_ran=what_ran,
        finding=finding,
        note=runs[0].recipe.note if runs else None,
        tables=[table for table in tables if table.rows],
        warnings=warnings,
        learning=_data_url(learning_curves(curves)) if curves else None,
        hacking=_data_url(_reward_hacking(curves)) if curves else None,
        audits={names: _audit(run) for names, run in _distinct(arms, "audit").items()},
        best_of_n={names: _best_of_n(run) for names, run in _distinct(arms, "verify").items()},
        ledgers={names: summary.ledger_table(run.labeling) for names, run in labelled.items() if run.labeling},
        samples={arm: _last_samples(seeds[0]) for arm, seeds in trained.items()},
        batches={arm: last_batch(_ppo_folders(seeds[0])[-1]) for arm, seeds in trained.items()},
        configs=configs,
    )
    write_text(root / REPORT_FILE, [page])
    return root / REPORT_FILE


def _finished_runs(results: AblationResults, root: Path) -> RunsByArm:
    arms = {}
    for name, arm in results.arms.items():
        finished = [seed for seed, accuracy in zip(results.seeds, arm.greedy, strict=True) if accuracy is not None]
        arms[name] = [read_run(folder_of(root, name, seed)) for seed in finished]
    return arms


def _model_and_data(run: Run) -> str:
    recipe = run.recipe
    model = "the lab's model" if recipe.model in WIDTHS else Path(recipe.model).name
    size = f" ({run.problems['test']:,} problems)" if run.problems else ""
    return f"{model}, trained on {recipe.task.train} and tested on {recipe.task.test}{size}"


def _without_secrets(file: Path) -> str:
    """Returns a saved config as text. An earlier release saved its secrets, which its warnings may repeat."""
    settings = config.read_yaml(file)
    credentials.remember(settings)
    return yaml_text.as_text(credentials.hidden(settings))


def _distinct(arms: RunsByArm, stage: str) -> dict[str, Run]:
    """Returns a run for each version of a stage in the arms' first seeds, under the names of the arms that share it."""
    arms_by_fingerprint: dict[str, list[str]] = {}
    for arm, seeds in arms.items():
        record = StageRecord.read(seeds[0].folder / stage) if seeds and stage in seeds[0].seconds else None
        if record:
            arms_by_fingerprint.setdefault(record.fingerprint, []).append(arm)
    runs = {}
    for names in arms_by_fingerprint.values():
        run = arms[names[0]][0]
        runs[f"{run.folder.name} of {', '.join(names)}"] = run
    return runs


def _audit(run: Run) -> dict[str, object] | None:
    file = run.folder / "audit" / AUDIT_FILE
    if not file.is_file():
        return None
    audit = json.loads(file.read_bytes())
    return {"verdict": audit["verdict"], "passed": audit["passed"], "tables": audit_tables(audit)}


def _best_of_n(run: Run) -> str | None:
    """Plots accuracy against N. Under a user's checker that takes the stage's saved curve, which old runs lack."""
    recipe, folder = run.recipe, run.folder / "verify"
    if recipe.task.has_own_grader:
        if not (folder / CURVE_FILE).is_file():
            return None
        curve = [CurvePoint.from_json(point) for point in json.loads((folder / CURVE_FILE).read_bytes())["curve"]]
    else:
        pooling = None if recipe.pooling == "min" else recipe.pooling  # None takes what the scored rows record.
        pools = pools_of(read_solutions(folder / "test.jsonl"), recipe.task, recipe.reward_models, pooling)
        curve = accuracy_curve(pools, CURVE_DRAWS)
    return _data_url(plot_curve(curve))


def _ppo_folders(run: Run) -> list[Path]:
    """Returns the folder of each round's finished PPO."""
    return [run.folder / in_round("ppo", number) for number, own in enumerate(run.every_round, 1) if own.ppo]


def _iterations(run: Run) -> list[Row]:
    """Returns the metrics of every round's iterations, with the validation accuracy where it was measured."""
    iterations: list[Row] = []
    for folder in _ppo_folders(run):
        validation = {row["iteration"]: row["accuracy"] for row in follow_jsonl(folder / VALIDATION_FILE)()}
        for row in follow_jsonl(folder / METRICS_FILE)():
            if row["iteration"] in validation:
                row["validation"] = validation[row["iteration"]]
            iterations.append(row)
    return iterations


def _last_samples(run: Run) -> list[tuple[Row, float, str]]:
    """Returns the last iteration's samples, each with its total reward and the reason why PPO saved it.

    PPO writes them in the order of their reasons, and none twice.
    """
    saved = follow_jsonl(_ppo_folders(run)[-1] / SAMPLES_FILE)()
    rows = [row for row in saved if row["iteration"] == saved[-1]["iteration"]]
    totals = [sum(row["step_rewards"]) + row["terminal_reward"] for row in rows]
    samples = []
    for number, (row, total) in enumerate(zip(rows, totals, strict=True)):
        if number == 0:
            reason = "The highest reward"
        elif number == 1 and rows[0]["correct"] and not row["correct"]:
            reason = "The wrong response with the highest reward"
        elif number == len(rows) - 1 and total == min(totals):
            reason = "The lowest reward"
        else:
            reason = "The median reward"
        samples.append((row, total, reason))
    return samples


def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, finalize=_fit_to_show)
    return environment.get_template("report.html.jinja")


def _fit_to_show(value: object) -> object:
    """Hides the secrets in each text of the page, and spells out its escape codes. Markup and plots are our own."""
    if type(value) is not str or value.startswith("data:image/"):
        return value
    text = credentials.redact(value)
    return printable(text) if "\x1b" in text else text


# Plots


def learning_curves(curves: Curves) -> Figure:
    """Draws the mean over the seeds, one line for each arm."""
    titles = {"mshep/accuracy": "Training rollouts, sampled"}
    if any("validation" in row for seeds in curves.values() for row in seeds[0]):
        titles["validation"] = "Validation problems, greedy"
    figure = Figure(figsize=(3 + 3.5 * len(titles), 3.6), layout="constrained")
    (panels,) = figure.subplots(1, len(titles), squeeze=False)
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for number, (arm, seeds) in enumerate(curves.items()):
            rollouts, values = _series(seeds, key)
            marks = {"marker": "o", "markersize": 3} if key == "validation" else {"label": arm}
            axes.plot(rollouts, values.mean(0), **_style(number), **marks)
        axes.set(title=title, xlabel="rollouts", ylabel="accuracy", ylim=(0, 1.02))
    figure.legend(loc="outside right upper")
    return figure


def _reward_hacking(curves: Curves) -> Figure:
    """Draws each arm's reward beside its accuracy, steps and KL, with a thin line for each seed."""
    figure = Figure(figsize=(10, 0.5 + 1.7 * len(curves)), layout="constrained")
    rows = figure.subplots(len(curves), len(_PANELS), sharex=True, squeeze=False)
    for number, ((arm, seeds), panels) in enumerate(zip(curves.items(), rows, strict=True)):
        colour = _style(number)["color"]
        for axes, (key, title) in zip(panels, _PANELS.items(), strict=True):
            rollouts, values = _series(seeds, key)
            if len(rollouts):
                axes.plot(rollouts, values.T, color=colour, linewidth=0.6, alpha=0.4)
                axes.plot(rollouts, values.mean(0), color=colour)
            else:
                axes.text(0.5, 0.5, "not measured", ha="center", color="grey", transform=axes.transAxes)
            if number == 0:
                axes.set_title(title)
            if number == len(curves) - 1:
                axes.set_xlabel("rollouts")
        reward, accuracy, steps, _ = panels
        reward.set_ylabel(arm)
        accuracy.set_ylim(0, 1.02)
        steps.set_ylim(0, 1.2 * steps.get_ylim()[1])
    return figure


def _data_url(figure: Figure) -> str:
    """Returns the figure as an SVG image that a page can hold in itself."""
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _series(seeds: Sequence[Sequence[Row]], key: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rollouts so far (T,) and the values (seeds, T), at the iterations where every seed has the key."""
    iterations = [k for k, rows in enumerate(zip(*seeds, strict=False)) if all(key in row for row in rows)]
    rollouts = np.cumsum([row["rollout/num_samples"] for row in seeds[0]])
    return rollouts[iterations], np.array([[rows[k][key] for k in iterations] for rows in seeds])


def _style(number: int) -> dict[str, str]:
    """Returns the style of an arm's line. When the colours repeat, the dashes change."""
    turn, place = divmod(number, len(_COLOURS))
    return {"color": _COLOURS[place], "linestyle": _DASHES[turn % len(_DASHES)]}
