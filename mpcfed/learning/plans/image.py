"""The shape of a scattering model's images, and where a table's pixels lie in them."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from mpcfed.errors import InputError
from mpcfed.tables.names import listed, name_key
from mpcfed.tables.schema import Schema

SCATTERING = "scattering"
DIRECTIONS = 8
FEATURE_NORM = 8  # of each image's features
LEAST_SIDE, MOST_SIDE = 8, 128
_MOST_CELLS = 8  # along a side


class Image(NamedTuple):
    height: int
    width: int

    @classmethod
    def of(cls, model: str) -> Self:
        """Read the shape from a name such as scattering:28x28."""
        found = re.fullmatch(rf"{SCATTERING}:([0-9]{{1,3}})x([0-9]{{1,3}})", model)
        if not found or not all(LEAST_SIDE <= int(side) <= MOST_SIDE for side in found.groups()):
            raise ValueError(
                f"write {SCATTERING}: and the images' height and width, as in {SCATTERING}:28x28."
                f" Each is from {LEAST_SIDE} to {MOST_SIDE} pixels"
            )
        return cls(*map(int, found.groups()))

    @property
    def scales(self) -> int:
        """Return how many sizes of wavelet there are. Each is twice the one before."""
        return max(2, math.ceil(math.log2(max(self) / _MOST_CELLS)))

    @property
    def cell(self) -> int:
        """Return the side of the squares that the features are averaged over."""
        return 1 << self.scales

    @property
    def grid(self) -> tuple[int, int]:
        return -(-self.height // self.cell), -(-self.width // self.cell)

    @property
    def features(self) -> int:
        channels = 1 + self.scales * DIRECTIONS + math.comb(self.scales, 2) * DIRECTIONS**2
        return channels * math.prod(self.grid)

    def places(self, schema: Schema) -> list[int]:
        """Return each column's place in the image, row by row, or refuse a table of other things.

        Numbered names, as in p0, p1, p2, give the order. With other names it is the schema's.
        """
        pixels, names = math.prod(self), list(map(name_key, schema.numbers))
        needs = (
            f"{SCATTERING}:{self.height}x{self.width} needs a number for each of {pixels:,} pixels"
        )
        patterns = [name_pattern(name) for name in names]
        usual = max(set(patterns), key=patterns.count, default="")
        is_numbered = patterns.count(usual) > len(names) / 2
        others = [n for n, p in zip(schema.numbers, patterns, strict=True) if p != usual]
        if others := [*(others if is_numbered else []), *schema.dates, *schema.categories]:
            raise InputError(
                f"{needs} and no other column, but the table has {listed(others)}. Leave out what"
                " is no pixel with --ignore, or list the pixels as `numbers` in a schema"
            )
        if len(names) != pixels:
            raise InputError(
                f"{needs}, but the table has {len(names):,} such columns. The images must be grey,"
                " and blank pixels need their columns too"
            )
        return places_by_number(names, names) if is_numbered else list(range(pixels))


def name_pattern(name: str) -> str:
    """Return what numbered names have in common."""
    return re.sub(r"\d+", "#", name)


def places_by_number(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the places of some names, once all are in the order of the numbers in them."""
    ordered = sorted(names, key=lambda name: [(len(n), n) for n in re.findall(r"0*(\d+)", name)])
    place = {name: index for index, name in enumerate(ordered)}
    return [place[name] for name in wanted]
