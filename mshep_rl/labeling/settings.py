"""`Label`, which holds every key of a labelling, and answers what the methods in use need and give."""

from collections.abc import Callable, Mapping
from typing import TypeVar, cast, get_type_hints

from mshep_rl.config import Config, RawConfig, refuse_shared_keys, user_code
from mshep_rl.labeling.interface import CommonSettings, Method, OwnGenerator
from mshep_rl.labeling.methods import METHODS
from mshep_rl.labeling.strategies import MonteCarloSettings

SettingsClass = TypeVar("SettingsClass", bound=type[CommonSettings])


def _settings_class(method: type[Method]) -> type[CommonSettings]:
    return get_type_hints(method)["settings"]


def with_methods(table: Mapping[str, type[Method]]) -> Callable[[SettingsClass], SettingsClass]:
    """Returns a class decorator that adds each method's settings class to the bases, and so adds its keys.

    A type checker sees the class as it is written. Only a method's own file reads the keys that it adds, and there
    they are typed.
    """

    def add_bases(written: SettingsClass) -> SettingsClass:
        classes = dict.fromkeys(map(_settings_class, table.values()))
        added = [own for own in classes if not issubclass(written, own)]
        bases: tuple[type, ...] = (*reversed(added), written)  # pydantic lists the keys of the last base first.
        namespace = {"table": table, "__module__": written.__module__, "__doc__": written.__doc__}
        joined = cast(SettingsClass, type(written.__name__, bases, namespace))
        refuse_shared_keys(joined)
        return joined

    return add_bases


@with_methods(METHODS)
class Label(MonteCarloSettings):
    """The settings of a labelling: the common keys, the default method's, and those of every other in the table."""

    @property
    def methods_in_use(self) -> list[Method]:
        """The method that `method` names, and then its parts."""
        method = self.create_method()
        return [method, *method.parts]

    @property
    def keys_in_use(self) -> set[str]:
        """The common keys, and those of the methods in use."""
        return {key for method in self.methods_in_use for key in _settings_class(type(method)).model_fields}

    @property
    def identity(self) -> RawConfig:
        """The settings that the labels depend on.

        A method's own keys count only while it is in use, so adding a method makes no saved work out of date.
        Monte-Carlo's are listed under every method, because saved work lists them, and some of it only as a hash.
        """
        keys = (self.keys_in_use | MonteCarloSettings.model_fields.keys()) - {"batch_size", "engine"}
        identity = {key: value.identity if isinstance(value, Config) else value for key, value in self if key in keys}
        if self.share is None:
            identity["share"] = self.strategy != "exact"
        if self.strategy != "adaptive":
            del identity["adaptive"]
        return identity

    @property
    def needs_completer(self) -> bool:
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
        return [method.name for method in self.methods_in_use if user_code.is_function_name(method.name)]

    @property
    def own_models(self) -> dict[str, str]:
        """The further models by their dotted keys, in the order of the table, which saved journals have too."""
        rows = list(self.table.values())
        methods = sorted(self.methods_in_use, key=lambda method: rows.index(type(method)))
        return {key: model for method in methods for key, model in method.own_models().items()}

    @property
    def own_generators(self) -> dict[str, OwnGenerator]:
        """The generators that are loaded beside the completer, by the names of their methods."""
        asked = {method.name: method.own_generator() for method in self.methods_in_use}
        return {name: generator for name, generator in asked.items() if generator}
