"""Read and write records. Every command and stage reads problems and solutions through here."""

from mshep_rl.data.files import write_json, write_jsonl, write_records, write_text
from mshep_rl.data.readers import local_file, read_problems, read_solutions

__all__ = ["local_file", "read_problems", "read_solutions", "write_json", "write_jsonl", "write_records", "write_text"]
