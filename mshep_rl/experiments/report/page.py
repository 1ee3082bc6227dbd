"""Gathers what a folder holds into the report."""

import json
from pathlib import Path
from typing import Any

import jinja2

from mshep_rl import config
from mshep_rl.auditing.tables import tables as audit_tables
from mshep_rl.config import user_code, yaml_text
from mshep_rl.data import read_solutions, write_text
from mshep_rl.data.files import follow_jsonl
from mshep_rl.errors import ConfigError, printable
from mshep_rl.evaluation import accuracy_against_n, pools_of
from mshep_rl.evaluation.metrics import with_weights
from mshep_rl.evaluation.plot import plot_against_n
from mshep_rl.experiments import tables
from mshep_rl.experiments.ablation import ABLATION_FILE, folder_of
from mshep_rl.experiments.report import figures
from mshep_rl.lab.sizes import WIDTHS
from mshep_rl.pipeline.plan import in_round
from mshep_rl.pipeline.receipts import RECEIPT_FILE
from mshep_rl.pipeline.recipe import load_recipe
from mshep_rl.pipeline.run_folder import CONFIG_FILE
from mshep_rl.pipeline.stages.audit import AUDIT_FILE
from mshep_rl.pipeline.stages.verify import CURVE_DRAWS, CURVE_FILE
from mshep_rl.ppo.journal import METRICS_FILE, SAMPLES_FILE, VALIDATION_FILE
from mshep_rl.runtime import credentials

REPORT_FILE = "report.html"

Run = tuple[Path, dict[str, Any]]
"""A run folder and its results. Only the stages that those name are read, since others may be of other settings."""


@user_code.only_reading()
def write_report(root: Path) -> Path:
    """The folder may come from anyone, so none of the code that it names is run."""
    is_ablation = (root / ABLATION_FILE).is_file()
    if not (root / "results.json").is_file() or not (is_ablation or (root / CONFIG_FILE).is_file()):
        raise ConfigError(f"{root} is not the folder of a run or an ablation")
    results = _results(root)
    if is_ablation:
        arms = {
            arm: [
                (folder := folder_of(root, arm, seed), _results(folder))
                for seed, greedy in zip(results["seeds"], own["greedy"], strict=True)
                if greedy is not None
            ]
            for arm, own in results["arms"].items()
        }
        shown = tables.ablation_tables(results)
    else:
        arms, shown = {results.get("policy", "ppo"): [(root, results)]}, [tables.run_table(results)]
    runs = [run for seeds in arms.values() for run in seeds]
    trained = {
        arm: own for arm, seeds in arms.items() if (own := [stages for run in seeds if (stages := _ppo_stages(run))])
    }
    curves = {arm: [_metrics(stages) for stages in own] for arm, own in trained.items()}
    warnings = [
        f"{folder.relative_to(root)}: {text}".removeprefix(".: ")
        for folder, found in runs
        for text in found["warnings"]
    ]
    for arm, own in results["arms"].items() if is_ablation else ():
        warnings += [f"{arm}/seed-{seed} failed: {error}" for seed, error in own["failed"].items()]
    configs = [root / ABLATION_FILE] if is_ablation else []
    configs += [seeds[0][0] / CONFIG_FILE for seeds in arms.values() if seeds]
    shown_configs = {path.relative_to(root): _without_secrets(path) for path in configs}
    page = _template().render(
        title=root.resolve().name,
        is_ablation=is_ablation,
        what_ran=_what_ran(runs[0], results, is_ablation) if runs else "",
        finding=tables.finding(results),
        audits={names: _audit(folder) for names, (folder, _) in _distinct(arms, "audit").items()},
        note=config.read_yaml(runs[0][0] / CONFIG_FILE).get("note") if runs else None,
        tables=[table for table in shown if table[1]],
        warnings=warnings,
        learning=curves and figures.data_url(figures.learning_curves(curves)),
        hacking=curves and figures.data_url(figures.hacking(curves)),
        best_of_n={names: _best_of_n(folder) for names, (folder, _) in _distinct(arms, "verify").items()},
        ledgers={
            names: tables.ledger_table(found["labeling"]) for names, (_, found) in _distinct(arms, "label").items()
        },
        samples={arm: _last_samples(own[0][-1]) for arm, own in trained.items()},
        configs=shown_configs,
    )
    write_text(root / REPORT_FILE, [page])
    return root / REPORT_FILE


def _without_secrets(path: Path) -> str:
    """Returns a saved config as text. An earlier release saved its secrets, which its warnings may repeat."""
    settings = config.read_yaml(path)
    credentials.remember(settings)
    return yaml_text.as_text(credentials.hidden(settings))


def _results(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "results.json").read_bytes()))
    except ValueError as error:
        raise ConfigError(f"{folder / 'results.json'} is not JSON: {error}") from None


def _distinct(arms: dict[str, list[Run]], stage: str) -> dict[str, Run]:
    """Of each arm's first finished seed, a run for each version of the stage, under the names of all that share it."""
    versions: dict[str, tuple[Run, list[str]]] = {}
    for arm, seeds in arms.items():
        for folder, found in seeds[:1]:
            if stage in found["seconds"]:
                fingerprint = json.loads((folder / stage / RECEIPT_FILE).read_bytes())["fingerprint"]
                _, names = versions.setdefault(fingerprint, ((folder, found), []))
                names.append(arm)
    return {f"{folder.name} of {', '.join(names)}": (folder, found) for (folder, found), names in versions.values()}


def _ppo_stages(run: Run) -> list[Path]:
    """Returns the folder of each round's finished PPO."""
    folder, results = run
    rounds = enumerate(results.get("rounds", [results]), 1)
    return [folder / in_round("ppo", number) for number, own in rounds if "ppo" in own]


def _what_ran(run: Run, results: dict[str, Any], is_ablation: bool) -> str:
    folder, found = run
    recipe = load_recipe(str(folder / CONFIG_FILE))
    model = "the lab's model" if recipe.model in WIDTHS else Path(recipe.model).name
    text = (
        f"{len(results['arms'])} arms × {len(results['seeds'])} seeds of {model}"
        if is_ablation
        else f"Seed {recipe.seed} of {model}"
    )
    text += f", trained on {recipe.task.train} and tested on {recipe.task.test}"
    if "problems" in found:
        text += f" ({found['problems']['test']:,} problems)"
    if not is_ablation and (ppo := found.get("ppo")):
        text += f". PPO took {ppo['rollouts']:,} rollouts in {ppo['iterations']} iterations"
    return f"{text}."


def _audit(folder: Path) -> dict[str, Any] | None:
    if not (path := folder / "audit" / AUDIT_FILE).is_file():
        return None
    found = json.loads(path.read_bytes())
    return {"verdict": found["verdict"], "passed": found["passed"], "tables": audit_tables(found)}


def _metrics(stages: list[Path]) -> list[dict[str, Any]]:
    rows = []
    for stage in stages:
        points = {row["iteration"]: {"validation": row["accuracy"]} for row in follow_jsonl(stage / VALIDATION_FILE)()}
        rows += [row | points.get(row["iteration"], {}) for row in follow_jsonl(stage / METRICS_FILE)()]
    return rows


def _last_samples(stage: Path) -> list[dict[str, Any]]:
    """PPO writes an iteration's samples in the order of their reasons, and none twice."""
    rows = follow_jsonl(stage / SAMPLES_FILE)()
    rows = [row for row in rows if row["iteration"] == rows[-1]["iteration"]]
    totals = [sum(row["step_rewards"]) + row["terminal_reward"] for row in rows]
    for number, row in enumerate(rows):
        if number == 0:
            reason = "The highest reward"
        elif number == 1 and rows[0]["correct"] and not row["correct"]:
            reason = "The wrong response with the highest reward"
        elif number == len(rows) - 1 and totals[number] == min(totals):
            reason = "The lowest reward"
        else:
            reason = "The median reward"
        row |= {"reason": reason, "total": totals[number]}
    return rows


def _best_of_n(folder: Path) -> str | None:
    """Under a user's checker, the curve can only be the one that the stage saved. An earlier release saved none."""
    recipe = load_recipe(str(folder / CONFIG_FILE))
    if recipe.task.checker:
        if not (saved := folder / "verify" / CURVE_FILE).is_file():
            return None
        return figures.data_url(plot_against_n(json.loads(saved.read_bytes())["curve"]))
    pooling = None if recipe.pooling == "min" else recipe.pooling  # None takes what the scored rows record.
    candidates = with_weights(read_solutions(folder / "verify" / "test.jsonl"), recipe.reward_models, pooling)
    pools = pools_of(candidates, recipe.task, recipe.reward_models, pooling)
    return figures.data_url(plot_against_n(accuracy_against_n(pools, CURVE_DRAWS)))


def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, finalize=_fit_to_show)
    return environment.get_template("report.html.jinja")


def _fit_to_show(value: Any) -> Any:
    """Hides the secrets in each text of the page, and spells out its escape codes. Markup and figures are our own."""
    if type(value) is not str or value.startswith("data:image/"):
        return value
    text = credentials.redact(value)
    return printable(text) if "\x1b" in text else text
