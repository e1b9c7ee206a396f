"""Adds up a value's short arrays in bundles, one for each dtype.

A model has hundreds of short arrays, and each would cost more than its numbers do. They also hold
its large numbers, such as BatchNorm's variances. A bundle therefore has the wide field's range,
which spares the long arrays from moving to that field at twice the time, traffic and memory.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.fixed_point import FixedPoint
from mpcfed.errors import RangeError
from mpcfed.jobs.aggregations import Aggregation, ArrayAggregation, Average, Sum, cast_to
from mpcfed.jobs.values import RESERVED, Entry, Layout
from mpcfed.protocol.state import Arrays

SHORT = 4096  # the most values in an array that is bundled
_MOST_IN_WIDE_RANGE = 1 / 8  # of a long value: such numbers take two elements each


class Bundle(Entry):
    """The entry of several short arrays, one after another."""


class Bundled(Aggregation):
    """Does as the aggregation that `make` gives for a layout, but with the short arrays joined."""

    def __init__(self, layout: Layout, make: Callable[[Layout], ArrayAggregation]) -> None:
        self._make = make
        self._places: dict[str, dict[str, slice]] = defaultdict(dict)  # by bundle, then by array
        joined = {name: entry for name, entry in layout.items() if entry.size > SHORT}
        lengths: dict[str, int] = defaultdict(int)
        for name, entry in layout.items():
            if name not in joined:
                start = lengths[entry.dtype]
                end = lengths[entry.dtype] = start + entry.size
                self._places[RESERVED + entry.dtype][name] = slice(start, end)
        joined |= {RESERVED + dtype: Bundle(dtype, (size,)) for dtype, size in lengths.items()}
        inner = self._inner = make(joined)
        super().__init__(layout, inner.dealers, inner.least, inner.field)
        self.name, self.is_exact = inner.name, inner.is_exact
        self.size, self.sections = inner.size, inner.sections

    def encode(self, arrays: Arrays, site: int) -> Array:
        bundles = {
            bundle: np.concatenate([arrays[name] for name in places], axis=None)
            for bundle, places in self._places.items()
        }
        try:
            return self._inner.encode({**arrays, **bundles}, site)
        except RangeError:
            for name in chain(*self._places.values()):  # to find and name the array
                self._make({name: Bundle(*self.layout[name])}).encode(arrays, site)
            raise

    def decode(self, total: Array, members: Collection[int]) -> dict[str, Array]:
        arrays = {}
        for name, entry, numbers in self._inner.numbers(total, members):
            places = self._places.get(name, {name: slice(None)})
            with suppress(RangeError):  # the array that overflows is then named below
                numbers = cast_to(name, numbers, entry)
            for part, place in places.items():
                own = self.layout[part]
                arrays[part] = cast_to(part, numbers[place], own).reshape(own.shape)
        return arrays


class AverageWithWideBundles(Average):
    """In the narrow field, each real number of a bundle goes as two residues."""

    def _rows(self, entry: Entry) -> int:
        is_widened = isinstance(entry, Bundle) and "float" in entry.dtype
        return 2 if is_widened and self.field != Field.WIDE else super()._rows(entry)

    def _encode(self, values: Array, site: int, rows: list[Array]) -> None:
        if values.dtype.kind == "f" and len(rows) == 2:
            elements = self._wide_codec.encode(values, self._weights[site] / self._total)
            self._exact.encode_integers(Field.WIDE.to_signed(elements), 1, rows)
        else:
            super()._encode(values, site, rows)

    def _decode(self, rows: list[Array], entry: Entry, members: Collection[int]) -> Array:
        if not ("float" in entry.dtype and len(rows) == 2):
            return super()._decode(rows, entry, members)
        total = self._exact.decode_integers(rows).astype(np.float64)
        return total / (self._wide_codec.scale * self._part_of(members))

    @cached_property
    def _wide_codec(self) -> FixedPoint:
        return replace(self._codec, field=Field.WIDE)


def bundled_sum(layout: Layout, sites: int) -> Aggregation:
    return Bundled(layout, lambda joined: Sum(joined, sites))


def bundled_average(
    layout: Layout, weights: Sequence[float], least: int, field: Field
) -> Aggregation:
    """Return the average of a value. A short one takes the wide field, but not for later ones."""
    sizes = [entry.size for entry in layout.values()]
    if sum(sizes) <= SHORT:
        field = Field.WIDE
    are_few = sum(size for size in sizes if size <= SHORT) <= _MOST_IN_WIDE_RANGE * sum(sizes)
    kind = AverageWithWideBundles if are_few else Average
    return Bundled(layout, lambda joined: kind(joined, weights, least, field))
