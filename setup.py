"""Maps the top-level data folders into the wheel, under `mshep_rl`. All else is in pyproject.toml."""

from setuptools import find_packages, setup

SHIPPED = {f"mshep_rl.{name}": name for name in ("recipes", "envs", "reward_models")}
SHIPPED |= {f"mshep_rl.recipes.{name}": f"recipes/{name}" for name in ("shaping", "ablations")}

setup(
    packages=[*find_packages(include=["mshep_rl", "mshep_rl.*"]), *SHIPPED],
    package_dir={"mshep_rl": "mshep_rl", **SHIPPED},
    package_data={
        "mshep_rl": ["py.typed"],
        "mshep_rl.experiments": ["*.jinja"],
        **{name: ["*.yaml"] for name in SHIPPED},
    },
)
