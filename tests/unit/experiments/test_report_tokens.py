import math

from mshep_rl.experiments.report_tokens import MOST_TOKENS, last_batch
from tests.unit.ppo.fakes import sampled_response, save_sample


def test_the_top_wrong_responses_group_comes_first_and_once(tmp_path):
    save_sample(tmp_path, 1)
    groups = last_batch(tmp_path).groups
    assert [[row[0] for row in group.table.rows] for group in groups] == [["5", "6"], ["1", "2"]]


def test_a_tokens_colour_has_its_advantages_sign_and_size(tmp_path):
    save_sample(tmp_path, 1, [sampled_response(1, 0, advantages=[2, -1, None, math.nan])])
    (tokens,) = last_batch(tmp_path).groups[0].responses[0].pieces
    assert [token.colour for token in tokens[:3]] == ["rgb(0 114 178 / 0.55)", "rgb(213 94 0 / 0.28)", None]


def test_a_long_response_is_drawn_without_its_middle(tmp_path):
    length = 3 * MOST_TOKENS
    fields = {"tokens": list(map(str, range(length))), "is_action": [True] * length, "terms": {}, "kl": None}
    fields |= {name: [0.0] * length for name in ("rewards", "values", "advantages")}
    save_sample(tmp_path, 1, [sampled_response(1, 0, **fields)])
    first, last = last_batch(tmp_path).groups[0].responses[0].pieces
    assert (first[0].text, last[-1].text, len(first + last)) == ("0", str(length - 1), MOST_TOKENS)
