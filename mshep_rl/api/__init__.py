"""The functions that `import mshep_rl` offers. They take paths as text and configs as dicts, and show progress."""
