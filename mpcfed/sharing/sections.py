"""One sharing of a vector whose sections lie in different fields, such as rows of residues."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from blake3 import blake3

from mpcfed.arithmetic.field import Array
from mpcfed.arithmetic.seeds import add_expansions
from mpcfed.errors import InputError, MessageError
from mpcfed.sharing.scheme import ZEROS, Randomness, Scheme, Share, read_words


class _Section(NamedTuple):
    scheme: Scheme
    secrets: slice  # where it lies in the vector
    columns: slice  # and in a share


class SectionedScheme:
    """Shares each section by itself, with the same scheme in that section's field.

    A site's share is its shares of the sections, one after another, so a round sends as many
    messages as for one field. A seed stands for a seed in each section, derived from it. The
    methods are those of `Scheme`, and their `size` is that of all sections together.
    """

    def __init__(self, schemes: Sequence[Scheme], sizes: Sequence[int]) -> None:
        first = self._first = schemes[0]
        self.packing, self.threshold, self.dtype = first.packing, first.threshold, first.dtype
        if len({(each.packing, each.threshold, each.seeded) for each in schemes}) > 1:
            raise InputError("a scheme must have the same packing and threshold in every field")
        widths = [first.columns(size) for size in sizes]
        self._sections = list(map(_Section, schemes, _slices(sizes), _slices(widths), strict=True))
        self._ranges: dict[tuple[int, int], ColumnRange] = {}
        self._width = sum(widths)
        self.read = self.for_columns(slice(0, self._width)).read

    def columns(self, size: int) -> int:
        return self._width

    def share_in_place(self, elements: Array, dealer: int, randomness: Randomness) -> list[Share]:
        seeds = self._first.draw_seeds(dealer, randomness)
        by_section = []
        for number, (scheme, secrets, _) in enumerate(self._sections):
            derived = {site: _derive(seed, number) for site, seed in seeds.items()}
            by_section.append(scheme.share_with_seeds(elements[secrets], dealer, derived))
        return [
            Share(seeds[site]) if site in seeds and self._first.seeded else self._join(shares)
            for site, shares in zip(self._first.holders, zip(*by_section, strict=True), strict=True)
        ]

    def add_elements(self, shares: Iterable[Share], size: int) -> Array:
        contents = [share.content for share in shares]
        seeds = [each for each in contents if isinstance(each, bytes) and each]
        vectors = [each for each in contents if not isinstance(each, bytes)]
        total = np.zeros(self._width, self.dtype)
        for number, (scheme, _, columns) in enumerate(self._sections):
            part = total[columns]
            for vector in vectors:
                scheme.field.add_into(part, vector[columns])
            add_expansions(scheme.field, part, [_derive(seed, number) for seed in seeds])
        return total

    def for_columns(self, columns: slice) -> ColumnRange:
        ends = columns.start, columns.stop
        if ends not in self._ranges:
            self._ranges[ends] = ColumnRange(self._sections, *ends)
        return self._ranges[ends]

    def place(self, secrets: Array, columns: slice, opened: Array) -> None:
        for section, in_range, in_section in self.for_columns(columns).parts:
            # The padding is left out, since the next section begins where this one's secrets end.
            own, width = secrets[section.secrets], section.columns.stop - section.columns.start
            full = own.size // width
            own[: full * width].reshape(full, width)[:, in_section] = opened[:full, in_range]
            if (rest := own[full * width :][in_section]).size:
                rest[:] = opened[full, in_range][: rest.size]

    def _join(self, shares: Sequence[Share]) -> Share:
        if all(share is ZEROS for share in shares):
            return ZEROS
        vectors = [
            scheme.add_elements([share], secrets.stop - secrets.start)
            if isinstance(share.content, bytes)
            else share.content
            for share, (scheme, secrets, _) in zip(shares, self._sections, strict=True)
        ]
        return Share(np.concatenate(vectors))


class ColumnRange:
    """Reads and opens a range of columns, each with the scheme of the section that it is in."""

    def __init__(self, sections: Sequence[_Section], start: int, stop: int) -> None:
        self._width, self._smallest = stop - start, sections[-1].scheme
        # Each section that has columns in the range, and their place in the range and in itself.
        self.parts: list[tuple[_Section, slice, slice]] = []
        for section in sections:
            own = section.columns
            low, high = max(own.start, start), min(own.stop, stop)
            if low < high:
                in_section = slice(low - own.start, high - own.start)
                self.parts.append((section, slice(low - start, high - start), in_section))
                self._smallest = section.scheme

    def read(self, data: bytes | memoryview, count: int) -> Array:
        """Read one or more rows over these columns, and refuse a word outside its own field."""
        words = read_words(data, self._smallest.dtype, count)
        if not self._smallest.field.contains(words):  # most often this one look is enough
            for section, columns, _ in self.parts:
                if words.reshape(-1, self._width)[:, columns].max() >= section.scheme.field.prime:
                    raise MessageError("the vector holds a number that is not below p")
        return words

    def open(self, pieces: Mapping[int, Array]) -> Array:
        if len(self.parts) <= 1:
            return self._smallest.open(pieces)
        opened = [
            section.scheme.open({site: piece[columns] for site, piece in pieces.items()})
            for section, columns, _ in self.parts
        ]
        return np.concatenate(opened, axis=1)


def _derive(seed: bytes, section: int) -> bytes:
    """Derive a section's own seed, since one keystream must never mask two secrets."""
    return blake3(section.to_bytes(4, "little"), key=seed).digest()


def _slices(lengths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
