"""`Label`, which holds every key of a labelling, and answers what the methods in use need and give."""

from collections.abc import Callable, Mapping
from typing import TypeVar, cast

from mshep_rl.labeling.interface import CommonSettings, Method, OwnGenerator
from mshep_rl.labeling.methods import METHODS
from mshep_rl.labeling.monte_carlo.settings import MonteCarloSettings

SettingsClass = TypeVar("SettingsClass", bound=type[CommonSettings])


def with_methods(table: Mapping[str, type[Method]]) -> Callable[[SettingsClass], SettingsClass]:
    """Returns a class decorator that adds each method's settings class to the bases, and so adds its keys.

    A type checker sees the class as it is written. Only a method's own file reads the keys that it adds, and there
    they are typed.
    """

    def add_bases(written: SettingsClass) -> SettingsClass:
        classes = dict.fromkeys(method.settings_class() for method in table.values())
        added = [own for own in classes if not issubclass(written, own)]
        bases: tuple[type, ...] = (*reversed(added), written)  # pydantic lists the keys of the last base first.
        namespace = {"table": table, "__module__": written.__module__, "__doc__": written.__doc__}
        return cast(SettingsClass, type(written.__name__, bases, namespace))

    return add_bases


@with_methods(METHODS)
class Label(MonteCarloSettings):
    """The settings of a labelling: the common keys, the default method's, and those of every other in the table."""

    @property
    def needs_completer(self) -> bool:
        """Whether a model must be loaded to complete prefixes."""
        return any(method.needs_completer for method in self.methods_in_use)

    @property
    def needs_model(self) -> bool:
        """Whether the completer must be named, since it completes prefixes or serves as a method's own generator."""
        return self.needs_completer or any(not generator.model for generator in self.own_generators.values())

    @property
    def needs_references(self) -> bool:
        return any(method.needs_references for method in self.methods_in_use)

    @property
    def needs_gold_answers(self) -> bool:
        return any(method.needs_gold_answers for method in self.methods_in_use)

    @property
    def gives_soft_labels(self) -> bool:
        return self.create_method().gives_soft_labels

    @property
    def gives_counts(self) -> bool:
        return self.create_method().gives_counts

    @property
    def functions(self) -> list[str]:
        """The names of the user's functions that are called."""
        return [name for method in self.methods_in_use for name in method.functions]

    @property
    def own_models(self) -> dict[str, str]:
        """The models that are loaded beside the completer, by their dotted keys.

        They stand in the order of the table, as they do in saved journals.
        """
        rows = list(self.table.values())
        methods = sorted(self.methods_in_use, key=lambda method: rows.index(type(method)))
        return {key: model for method in methods for key, model in method.own_models().items()}

    @property
    def own_generators(self) -> dict[str, OwnGenerator]:
        """The generators that are loaded beside the completer, by the names of their methods."""
        asked = {method.name: method.own_generator() for method in self.methods_in_use}
        return {name: generator for name, generator in asked.items() if generator}
