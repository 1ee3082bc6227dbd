"""The labellers that compare a solution with the right ones: `rule`, `nli` and `rest_mcts`."""

from fractions import Fraction

import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification

import mshep_rl
from mshep_rl.data import write_jsonl
from mshep_rl.errors import ConfigError
from mshep_rl.lab.model import new_tokenizer
from mshep_rl.labeling import Labeling, label_solutions
from mshep_rl.labeling.nli import by_entailment
from mshep_rl.labeling.rest_mcts import quality_values
from mshep_rl.labeling.rule import by_results, result_of
from tests.helpers import mshep
from tests.unit.labeling.test_labeling import solution

WORKED = "16 - 7 = <<16-7=9>>9 eggs\n9 * 2 = $<<9*2=18>>18\n#### 18"


@pytest.mark.parametrize(
    ("step", "result"),
    [
        ("She makes 9 * 2 = $<<9*2=18>>18 in 1 day.", 18),
        (r"Step 2: \(1/3 \times 18 = 6\) of the 18 go.", 6),
        ("It costs 4 * 300 = $1,200.50.", Fraction("1200.5")),
        (r"so x = -\frac{3}{4}", Fraction(-3, 4)),
        ("Between days 3-5", 5),
        ("x = 3/0", 3),
        ("Let us think.", None),
    ],
)
def test_a_steps_result(step, result):
    assert result_of(step) == result


def test_the_rule_takes_the_multiset_of_the_results_so_far():
    samples = [["9", "20", "20"], ["18", "9.0"], ["9", "9"], ["Well.", "9", "So."], ["9", "5"]]
    labels = [[True, False, False], [True, True], [True, False], [False, True, True], [True, False]]
    assert by_results(samples, [["9", "18", "18"], ["5"]]) == labels


def test_right_samples_are_references_and_a_worked_solution_with_a_wrong_answer_is_not():
    rows = [solution("= 1", "= 2", "#### 0"), solution("= 1", "#### 7"), solution("= 2", "#### 0", id="2")]
    rows = [row.model_copy(update={"solution": "= 2\n#### 5"}) for row in rows]
    labelled, ledger = label_solutions(None, rows, Labeling(method="rule"))
    assert [row.labels for row in labelled] == [[True, False, False], [True, True], [False, False]]
    assert ledger.problems_without_references == 1


def test_references_come_from_another_file_by_their_wording(tmp_path):
    write_jsonl(tmp_path / "gsm8k.jsonl", [{"question": "How  many?", "answer": WORKED}])
    row = {"id": "x", "problem": "how many?", "steps": ["16-7=9", "9+2=11", "So 11."], "final_answer_correct": False}
    write_jsonl(tmp_path / "in.jsonl", [row | {"label": 1}])
    line = f"label none {tmp_path}/in.jsonl method=rule references={tmp_path}/gsm8k.jsonl --task gsm8k"
    assert mshep(f"{line} --out {tmp_path}/out.jsonl").exit_code == 0
    assert mshep_rl.read_solutions(tmp_path / "out.jsonl")[0].labels == [True, False, False]


def test_nli_needs_both_ways_at_every_step_of_one_reference():
    def entails(pairs):
        return [set(hypothesis) <= set(premise) for premise, hypothesis in pairs]

    references = [["ab", "cd"], ["x", "y", "z"]]
    samples = [["ba", "dc", "z"], ["ab", "y"], ["abc", "cd"], ["a", "cd"], []]
    labels = [[True, True, False], [True, False], [False, False], [False, False], []]
    assert by_entailment(entails, samples, references) == labels


@pytest.mark.parametrize("favourite", ["contradiction", "ENTAILMENT"])
def test_an_nli_model_is_read_by_the_names_of_its_classes(favourite, tmp_path):
    tokenizer, classes = new_tokenizer(), ["ENTAILMENT", "neutral", "contradiction"]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 16}
    model = BertForSequenceClassification(
        BertConfig(vocab_size=len(tokenizer), id2label=dict(enumerate(classes)), **sizes)
    )
    model.classifier.bias.data = torch.tensor([9.0 * (name == favourite) for name in classes])
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    rows = [solution("1", "#### 0"), solution("1 " * 20, "#### 0"), solution("2", "#### 7")]
    labelled, ledger = label_solutions(None, rows, Labeling(method="nli", nli_model=str(tmp_path)))
    assert [row.labels[0] for row in labelled] == [favourite == "ENTAILMENT", False, True]
    assert ledger.long_nli_pairs == 1


def test_a_model_with_no_class_for_entailment_is_refused(lab_model):
    with pytest.raises(ConfigError, match="not an NLI model"):
        mshep_rl.label(None, [solution("#### 7")], "lab", method="nli", nli_model=str(lab_model))


def test_the_values_of_rest_mcts():
    assert quality_values([True] * 3, [2, 1, 0]) == pytest.approx([1 / 3, 2 / 3, 1])
    rows = [solution("a", "b", "c", "#### 7"), solution("a", "b", "x", "#### 0"), solution("a", "y", "#### 7")]
    (long, wrong, short), _ = label_solutions(None, rows, Labeling(method="rest_mcts"))
    assert short.soft_labels == pytest.approx([1 / 3, 2 / 3, 1])
    assert long.soft_labels == pytest.approx([1 / 3, 5 / 9, 7 / 9, 1])  # Its first step has the shorter way on.
    assert wrong.labels == [True, True, False, False]
    assert wrong.soft_labels == pytest.approx([1 / 3, 5 / 9, 11 / 27, 17 / 81])  # Each takes off (1 − v) / 3, as at b.


def test_a_solution_that_runs_on_past_a_right_answer_loses_value():
    rows = [solution("a", "#### 7"), solution("a", "#### 7", "b", "#### 8", correct=False)]
    (_, wrong), _ = label_solutions(None, rows, Labeling(method="rest_mcts"))
    assert wrong.soft_labels == [0.5, 0.75, 0.625, 0.4375]
