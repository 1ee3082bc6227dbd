"""Writes report.html for a run or an ablation: one file that needs no network and runs no script."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from mshep_rl import config
from mshep_rl.auditing.summary import tables as audit_tables
from mshep_rl.config import RawConfig, user_code, yaml_text
from mshep_rl.data import read_solutions, write_text
from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import ConfigError, printable
from mshep_rl.evaluation import pools_of
from mshep_rl.evaluation.curve import CurvePoint, accuracy_curve, plot_curve
from mshep_rl.experiments import plots
from mshep_rl.experiments.ablation import ABLATION_FILE, folder_of
from mshep_rl.experiments.comparison import AblationResults
from mshep_rl.experiments.findings import ablation_finding, run_finding
from mshep_rl.experiments.tables import Table, ablation_tables, ledger_table, run_table
from mshep_rl.lab.model import WIDTHS
from mshep_rl.pipeline import runner
from mshep_rl.pipeline.recipe import CONFIG_FILE, Recipe
from mshep_rl.pipeline.results import RESULTS_FILE, Run, read_run
from mshep_rl.pipeline.run_folder.record import StageRecord
from mshep_rl.pipeline.stage import in_round
from mshep_rl.pipeline.stages.audit import AUDIT_FILE
from mshep_rl.pipeline.stages.evaluation import CURVE_DRAWS, CURVE_FILE
from mshep_rl.ppo.journal import METRICS_FILE, SAMPLES_FILE, VALIDATION_FILE
from mshep_rl.runtime import credentials

REPORT_FILE = "report.html"

RunsByArm = dict[str, list[Run]]
"""Each arm's finished runs. Only the stages that their results name are read, since others may be of other settings."""


class _Overview(NamedTuple):
    """The parts of the page that differ between a run and an ablation."""

    arms: RunsByArm
    what_ran: str
    finding: str
    tables: list[Table]
    failures: list[str]


class _Audit(NamedTuple):
    verdict: str
    passed: bool
    tables: Sequence[object]


class _Sample(NamedTuple):
    """A rollout as PPO saved it, with its total reward and the reason why it was chosen."""

    row: RawConfig
    total: float
    reason: str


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
    overview = _overview_of_an_ablation(root) if is_ablation else _overview_of_a_run(root)
    arms = overview.arms
    runs = [run for seeds in arms.values() for run in seeds]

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
        what_ran=overview.what_ran,
        finding=overview.finding,
        note=runs[0].recipe.note if runs else None,
        tables=[table for table in overview.tables if table.rows],
        warnings=[*(warning for run in runs for warning in _warnings(run, root)), *overview.failures],
        learning=plots.data_url(plots.learning_curves(curves)) if curves else None,
        hacking=plots.data_url(plots.reward_hacking(curves)) if curves else None,
        audits={names: _audit(run) for names, run in _distinct(arms, "audit").items()},
        best_of_n={names: _best_of_n(run) for names, run in _distinct(arms, "verify").items()},
        ledgers={names: ledger_table(run.labeling) for names, run in labelled.items() if run.labeling},
        samples={arm: _last_samples(seeds[0]) for arm, seeds in trained.items()},
        configs=configs,
    )
    write_text(root / REPORT_FILE, [page])
    return root / REPORT_FILE


def _overview_of_a_run(root: Path) -> _Overview:
    run = read_run(root)
    what_ran = f"Seed {run.recipe.seed} of {_model_and_data(run)}."
    if run.ppo:
        what_ran += f" PPO took {run.ppo.rollouts:,} rollouts in {run.ppo.iterations} iterations."
    return _Overview({run.policy: [run]}, what_ran, run_finding(run), tables=[run_table(run)], failures=[])


def _overview_of_an_ablation(root: Path) -> _Overview:
    results = AblationResults.read(root)
    arms: RunsByArm = {}
    failures = []
    for name, arm in results.arms.items():
        finished = [seed for seed, accuracy in zip(results.seeds, arm.greedy, strict=True) if accuracy is not None]
        arms[name] = [read_run(folder_of(root, name, seed)) for seed in finished]
        failures += [f"{name}/seed-{seed} failed: {error}" for seed, error in arm.failed.items()]
    first = next((run for seeds in arms.values() for run in seeds), None)
    what_ran = f"{len(results.arms)} arms × {len(results.seeds)} seeds of {_model_and_data(first)}." if first else ""
    return _Overview(arms, what_ran, ablation_finding(results), ablation_tables(results), failures)


def _model_and_data(run: Run) -> str:
    recipe = run.recipe
    model = "the lab's model" if recipe.model in WIDTHS else Path(recipe.model).name
    size = f" ({run.problems['test']:,} problems)" if run.problems else ""
    return f"{model}, trained on {recipe.task.train} and tested on {recipe.task.test}{size}"


def _warnings(run: Run, root: Path) -> list[str]:
    if run.folder == root:
        return run.warnings
    return [f"{run.folder.relative_to(root)}: {warning}" for warning in run.warnings]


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


def _audit(run: Run) -> _Audit | None:
    file = run.folder / "audit" / AUDIT_FILE
    if not file.is_file():
        return None
    audit = json.loads(file.read_bytes())
    return _Audit(audit["verdict"], audit["passed"], audit_tables(audit))


def _best_of_n(run: Run) -> str | None:
    """Plots accuracy against N. Under a user's checker that takes the stage's saved curve, which old runs lack."""
    recipe, folder = run.recipe, run.folder / "verify"
    if recipe.task.checker:
        if not (folder / CURVE_FILE).is_file():
            return None
        curve = [CurvePoint.from_json(point) for point in json.loads((folder / CURVE_FILE).read_bytes())["curve"]]
    else:
        pooling = None if recipe.pooling == "min" else recipe.pooling  # None takes what the scored rows record.
        pools = pools_of(read_solutions(folder / "test.jsonl"), recipe.task, recipe.reward_models, pooling)
        curve = accuracy_curve(pools, CURVE_DRAWS)
    return plots.data_url(plot_curve(curve))


def _ppo_folders(run: Run) -> list[Path]:
    """Returns the folder of each round's finished PPO."""
    return [run.folder / in_round("ppo", number) for number, own in enumerate(run.every_round, 1) if own.ppo]


def _iterations(run: Run) -> list[plots.Iteration]:
    """Returns the metrics of every round's iterations, with the validation accuracy where it was measured."""
    iterations: list[plots.Iteration] = []
    for folder in _ppo_folders(run):
        validation = {row["iteration"]: row["accuracy"] for row in follow_jsonl(folder / VALIDATION_FILE)()}
        for row in follow_jsonl(folder / METRICS_FILE)():
            if row["iteration"] in validation:
                row["validation"] = validation[row["iteration"]]
            iterations.append(row)
    return iterations


def _last_samples(run: Run) -> list[_Sample]:
    """Returns the samples of the last iteration. PPO writes them in the order of their reasons, and none twice."""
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
        samples.append(_Sample(row, total, reason))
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
