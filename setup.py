"""Maps the top-level data folders into the wheel, under `mshep_rl`. All else is in pyproject.toml."""

from setuptools import find_packages, setup

SHIPPED = {f"mshep_rl.{name}": name for name in ("recipes", "envs", "reward_models")}
SHIPPED["mshep_rl.recipes.shaping"] = "recipes/shaping"

setup(
    packages=[*find_packages(include=["mshep_rl", "mshep_rl.*"]), *SHIPPED],
    package_dir={"mshep_rl": "mshep_rl", **SHIPPED},
    package_data={"mshep_rl": ["py.typed"], **{name: ["*.yaml"] for name in SHIPPED}},
)
