# FORWARDS
from mshep_rl.pipeline.recipe import load_python_recipe as load_python_recipe
