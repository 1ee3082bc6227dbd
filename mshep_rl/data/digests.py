# FORWARDS
from mshep_rl.data.files import visible_files as visible_files  # noqa
from mshep_rl.data.files import file_digest as file_digest
from mshep_rl.data.files import model_digest as model_digest
