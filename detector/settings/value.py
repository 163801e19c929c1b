"""Settings as one value that cannot change."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import yaml

AUTO = "auto"  # In a config file, it marks a value that fitting fills in.


class Settings(Mapping[str, Any]):
    """Nested settings, read as `settings.model.size` or `settings["model.size"]`. Their lists are tuples."""

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = {key: _frozen(value) for key, value in (values or {}).items()}

    def __getitem__(self, key: str) -> Any:
        if key in self._values:
            return self._values[key]
        parent, _, rest = str(key).partition(".")
        if not isinstance(self._values.get(parent), Settings):
            raise KeyError(key)
        return self._values[parent][rest]

    def __getattr__(self, name: str) -> Any:
        if name == "_values" or name not in self._values:  # While it is being unpickled, it has no values.
            raise AttributeError(f"There is no setting '{name}'.")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self.items()))

    def __repr__(self) -> str:
        return f"Settings({self.to_dict()})"

    def with_values(self, values: Mapping[str, Any]) -> "Settings":
        """A copy in which these dotted keys have these values."""
        whole = self.to_dict()
        for key, value in values.items():
            *parents, name = key.split(".")
            node = whole
            for parent in parents:
                node = node.setdefault(parent, {})
            node[name] = value
        return Settings(whole)

    def select(self, *keys: str) -> "Settings":
        """Just what lies under these dotted keys."""
        return Settings().with_values({key: value for key, value in self.flat().items() if _is_under(key, keys)})

    def without(self, *keys: str) -> "Settings":
        return Settings().with_values({key: value for key, value in self.flat().items() if not _is_under(key, keys)})

    def flat(self) -> dict[str, Any]:
        """Every value, by its dotted key."""
        flat: dict[str, Any] = {}
        for key, value in self.items():
            is_group = isinstance(value, Settings) and len(value) > 0
            flat |= {f"{key}.{name}": entry for name, entry in value.flat().items()} if is_group else {key: value}
        return flat

    def to_dict(self) -> dict[str, Any]:
        """A copy made of plain dictionaries and lists."""
        return plain(self)

    def to_yaml(self) -> str:
        return yaml.dump(self.to_dict(), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: plain(entry) for key, entry in value.items()}
    return [*map(plain, value)] if isinstance(value, list | tuple) else value


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return Settings(value)
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _is_under(key: str, roots: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{root}.") for root in roots)


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Iterable[object]) -> yaml.SequenceNode:
        """Writes a list of numbers on one line."""
        inline = not any(isinstance(entry, dict) for entry in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=inline)


_Dumper.add_representer(list, _Dumper.represent_list)
