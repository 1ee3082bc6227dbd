"""results.json, gathered from the receipts of the finished stages."""

from typing import Any

from mshep_rl.pipeline.run_folder import Receipt


def collect(receipts: dict[str, Receipt], policy: str) -> dict[str, Any]:
    """`greedy` and `verification` are on test problems; `validation` holds the same two on validation problems."""
    reports = {name: receipt["report"] for name, receipt in receipts.items()}
    held_out = {
        key: reports[name] for key, name in (("greedy", "evaluate"), ("verification", "verify")) if name in reports
    }
    others = (
        ("problems", "data"),
        ("sampling", "sample"),
        ("labeling", "label"),
        ("ppo", "ppo"),
        ("rft", "rollouts"),
        ("policy_verification", "verify_policy"),
    )
    return {
        "policy": policy,
        **{key: report["test"] for key, report in held_out.items()},
        "gain": reports.get("evaluate", {}).get("gain"),
        "validation": {key: report["validation"] for key, report in held_out.items()},
        **{key: reports[name] for key, name in others if name in reports},
        "reward_models": {name: reports[name].get("validation") for name in ("prm", "orm") if name in reports},
        "seconds": {name: receipt["seconds"] for name, receipt in receipts.items()},
        "warnings": [f"{name}: {warning}" for name, receipt in receipts.items() for warning in receipt["warnings"]],
    }
