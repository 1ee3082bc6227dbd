"""Rows and files for the tests of reading. No row of a published data set is here: each imitates the form of one."""

import csv
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq

from mshep_rl.data import write_jsonl

JARS = "A shelf has 4 rows of 9 jars. How many jars?"
GOOD = {"problem": "Add.", "answer": "3", "steps": ["a"]}


def option(text, rating):
    return {"text": text, "rating": rating}


def shepherd(text, *signs):
    """`@` stands where the tag, or its sign, goes."""
    return {"input": text.replace("@", "ки"), "label": text.replace("@", "{}").format(*signs), "task": "GSM8K"}


PRM800K = {
    "question": {"problem": "Add.", "ground_truth_answer": "3", "pre_generated_steps": ["a", "b", "d"]},
    "label": {
        "steps": [
            {"completions": [option("x", -1), option("a", 1)], "chosen_completion": 1, "human_completion": None},
            {"completions": [option("b", 0)], "chosen_completion": 0, "human_completion": None},
            {"completions": [option("y", -1)], "chosen_completion": None, "human_completion": option("c", None)},
            {"completions": [option("z", 1), option("d", -1)], "chosen_completion": None, "human_completion": None},
        ],
        "finish_reason": "found_error",
    },
}


def problems(*numbers):
    return [{"problem": f"What is {number}?", "answer": str(number)} for number in numbers]


def saved(tmp_path, rows, name="rows.jsonl"):
    """Saves the rows in the kind of file that the name says."""
    path = tmp_path / name
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif name.endswith(".csv"):
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            cells = ([v if isinstance(v, str) else json.dumps(v) for v in row.values()] for row in rows)
            csv.writer(file).writerows([rows[0], *cells, []])
    elif name.endswith(".gz"):
        path.write_bytes(gzip.compress("\r\n".join(map(json.dumps, rows)).encode()))
    elif name.endswith(".json"):
        path.write_text(json.dumps([{key.upper(): value for key, value in row.items()} for row in rows], indent=1))
    else:
        write_jsonl(path, rows)
    return path


def saved_text(tmp_path, content, name="rows.jsonl"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
