"""The transforms that a shaping config may name. A new one is a subclass of `Transform` and a row of `TRANSFORMS`."""

from typing import TYPE_CHECKING, Annotated, Union

from pydantic import Discriminator, Tag

from mshep_rl.shaping.transforms import basic, blame, pav
from mshep_rl.shaping.transforms.base import Transform
from mshep_rl.shaping.transforms.user import UserTransform

TRANSFORMS: dict[str, type[Transform]] = {
    "blame": blame.Blame,
    "center": basic.Center,
    "log": basic.Log,
    "threshold": basic.Threshold,
    "clip": basic.Clip,
    "delta": basic.Delta,
    "progress": basic.Progress,
    "refund": basic.Refund,
    "pav": pav.Pav,
    "min_form": basic.MinForm,
    "mean": basic.Mean,
    "pool": basic.Pool,
}
USERS_OWN = "function"


def type_of(transform: object) -> str | None:
    """Returns the `type` that a transform or its keys name, or `USERS_OWN` for the name of a function."""
    name = transform.get("type") if isinstance(transform, dict) else getattr(transform, "type", None)
    if not isinstance(name, str):
        return None
    if ":" in name or "." in name:
        return USERS_OWN
    return name


if TYPE_CHECKING:
    AnyTransform = Transform
else:
    _tagged = [Annotated[kind, Tag(name)] for name, kind in (TRANSFORMS | {USERS_OWN: UserTransform}).items()]
    AnyTransform = Annotated[Union[tuple(_tagged)], Discriminator(type_of)]  # noqa: UP007
    """A config's field of this type validates its keys by the class that their `type` names."""
