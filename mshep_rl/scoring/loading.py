"""Turns whatever names a scorer into one: a folder, a name, a YAML file, a URL, a function or an object."""

from collections.abc import Callable
from pathlib import Path

from mshep_rl.config import user_code
from mshep_rl.errors import ConfigError
from mshep_rl.models import CpuDtype, check_weights, load_config, load_tokenizer
from mshep_rl.models.adapters import find_adapter
from mshep_rl.scoring.card import Card, Description, Kind, load_card
from mshep_rl.scoring.client import RewardClient, is_url, served_card
from mshep_rl.scoring.layout import LayoutEncoder
from mshep_rl.scoring.scorer import FunctionScorer, LoadedScorer, Scorer, check_user_scorer
from mshep_rl.shaping.settings import ScoreKind

ScorerSource = str | Path | Scorer | Callable[[str, list[str]], object]

ORACLE = "lab:oracle"
"""The name of the built-in tasks' oracle as a scorer. It scores each step 1 or 0."""


class _OracleDescription(Description):
    @property
    def score_kind(self) -> ScoreKind:
        return "probabilities"


def load_scorer(
    source: ScorerSource,
    kind: Kind | None = None,
    *,
    weights: str | None = None,
    batch_tokens: int | None = None,
    device: str | None = None,
    cpu_dtype: CpuDtype | None = None,
) -> LoadedScorer:
    """Returns a scorer whose `score([(problem, steps), ...])` gives one list of scores for each item.

    Args:
        source: A reward model's folder, name or YAML file; a server's URL; a `module:name`; a function
            `score(problem, steps)`; or an object with a method `score(items)`.
        kind: `prm` or `orm`. A model of the other kind is refused. A function is a PRM by default.
        weights: A folder or a hub name that takes the place of a released model's own weights.
        batch_tokens: The most tokens in one forward pass of a model in this process.
        device: Where such a model runs. The default is the GPU, if there is one.
        cpu_dtype: What such a model computes in on a CPU. The default is float32.

    >>> load_scorer(lambda problem, steps: [-len(step) for step in steps]).score([("1 + 2?", ["It is", "3"])])
    [[-5.0, -1.0]]
    """
    card = describe_scorer(source, kind, weights)
    if isinstance(source, LoadedScorer):
        return source
    if is_url(source):
        client = RewardClient(str(source), card.kind)
        client.card = card
        return client
    if isinstance(card, Card):
        from mshep_rl.scoring.model import RewardModel

        return RewardModel(card, batch_tokens, device, cpu_dtype)
    if isinstance(source, str):
        name = function_name(source, card.kind)
        return FunctionScorer(name, user_code.find(name), card)
    return FunctionScorer(_name(source), source, card)


def describe_scorer(source: ScorerSource, kind: Kind | None = None, weights: str | None = None) -> Description:
    """Returns what can be known of a scorer without loading it. A function is a PRM, unless `kind` says otherwise."""
    card: Description
    if isinstance(source, str | Path) and not is_url(source) and not is_function(source):
        card = load_card(source, weights)
    elif weights:
        raise ConfigError(f"--weights is for a released model, and {_name(source)} is not one")
    elif isinstance(source, LoadedScorer):
        card = source.card
    elif is_url(source):
        card = served_card(str(source))
    elif source == ORACLE:
        card = _OracleDescription(kind=kind or "prm", step_rule="line")
    else:
        scorer = user_code.find(source) if isinstance(source, str) else source
        check_user_scorer(_name(source), scorer)
        card = Description(kind=kind or "prm")
    card.check(_name(source), kind or card.kind)
    return card


def score_kind(source: ScorerSource, weights: str | None = None) -> ScoreKind | None:
    """Returns what a PRM's scores are. It is None for a user's function, which may return any numbers."""
    return describe_scorer(source, weights=weights).score_kind


def check_files(card: Card) -> None:
    """Refuses a reward model whose weights are not whole, or whose tokenizer writes other ids than its card."""
    weights = str(card.weights)
    adapter = find_adapter(weights)
    if adapter:
        adapter.check()
    else:
        load_config(weights)
        check_weights(weights)
    if card.layout:
        LayoutEncoder(card.layout, adapter.tokenizer() if adapter else load_tokenizer(weights))


def is_function(source: object) -> bool:
    """Says whether the source is a `module:name`. A file or folder of that name comes first."""
    return user_code.is_function_name(source) and not Path(str(source)).exists()


def function_name(source: str, kind: Kind) -> str:
    """Returns the `module:name` that can be imported for a source which `is_function`."""
    return f"mshep_rl.lab.scorers:{kind}" if source == ORACLE else source


def _name(source: object) -> str:
    if isinstance(source, str | Path):
        return str(source)
    named = source if hasattr(source, "__qualname__") else type(source)
    return f"{named.__module__}:{named.__qualname__}"
