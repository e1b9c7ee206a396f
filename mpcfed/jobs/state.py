"""A job's typed view of the state that all sites share."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cache
from types import UnionType
from typing import Any, Self, get_args, get_origin, get_type_hints

import numpy as np

from mpcfed.protocol.state import Arrays


@dataclass(frozen=True, repr=False, eq=False)
class JobState:
    """What a job knows from its sums so far. A job derives a frozen dataclass from this one.

    A field is a number, a bool, an array, a mapping of arrays or another `JobState`, or any of
    these or None. The protocol stores named arrays, and a field that has its default is left out
    of them. A field with a default can therefore be added without changing any stored run.
    """

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        values: dict[str, Any] = {}
        for name, key, kind, _ in cls._fields():
            if kind is Mapping or issubclass(kind, JobState):
                if part := part_of(arrays, key):
                    values[name] = part if kind is Mapping else kind.from_arrays(part)
            elif key in arrays:
                values[name] = arrays[key] if kind is np.ndarray else kind(arrays[key])
        return cls(**values)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for name, key, kind, default in self._fields():
            value = getattr(self, name)
            if isinstance(value, Mapping | JobState):
                arrays |= as_part(key, value if isinstance(value, Mapping) else value.to_arrays())
            elif value is not None and (kind is np.ndarray or value != default):
                arrays[key] = np.asarray(value)
        return arrays

    @classmethod
    @cache
    def _fields(cls) -> list[tuple[str, str, Any, object]]:
        """Return each field's name, its key among the arrays, its type and its default."""
        hints, found = get_type_hints(cls), []
        for field in fields(cls):
            hint = hints[field.name]
            kind = get_args(hint)[0] if isinstance(hint, UnionType) else hint
            default = None if field.default is MISSING else field.default
            found.append(
                (field.name, field.name.replace("_", " "), get_origin(kind) or kind, default)
            )
        return found


def part_of(arrays: Arrays, group: str) -> dict[str, np.ndarray]:
    """Return the arrays that `as_part` has put into this group, under their own names."""
    prefix = f"{group}/"
    return {n.removeprefix(prefix): array for n, array in arrays.items() if n.startswith(prefix)}


def as_part(group: str, part: Arrays) -> dict[str, np.ndarray]:
    return {f"{group}/{name}": np.asarray(array) for name, array in part.items()}
