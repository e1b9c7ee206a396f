"""Every sharing scheme has this interface, and shares this code."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.seeds import SEED_BYTES, add_expansions, expand
from mpcfed.errors import InputError, MessageError

Randomness = Callable[[int], bytes]


class Share:
    """One site's share of a vector: its elements, or the seed that they expand from."""

    __slots__ = ("content",)

    def __init__(self, content: Array | bytes) -> None:
        self.content = content

    def __repr__(self) -> str:
        return "Share(<redacted>)"


ZEROS = Share(b"")  # an empty seed stands for a share of zeros


class Scheme(ABC):
    """A linear sharing among sites 0..K-1: sums of shares are shares of the sum.

    The secrets are laid out in `packing` rows of equal length. A share has one element for each
    column, and any range of columns can be opened by itself.
    """

    packing: int  # how many secrets lie behind each element of a share
    threshold: int  # how many shares open the secrets

    def __init__(self, field: Field, sites: int, seeded: bool) -> None:
        self.field, self.dtype, self.sites, self.seeded = field, field.dtype, sites, seeded
        self.holders: Sequence[int] = range(sites)  # the sites that get shares, in order

    def among(self, holders: Collection[int]) -> Self:
        """Return this scheme for as many holders, but with these numbers. Any site may deal."""
        renumbered = copy.copy(self)
        renumbered.holders, renumbered.sites = sorted(holders), max(holders) + 1
        return renumbered

    def columns(self, size: int) -> int:
        """Return the length of a share of `size` secrets."""
        return -(-size // self.packing)

    def share(
        self, secrets: ArrayLike, dealer: int = 0, randomness: Randomness = os.urandom
    ) -> list[Share]:
        """Make fresh shares of a vector of field elements, one for each holder."""
        return self.share_in_place(self.field.elements(secrets).flatten(), dealer, randomness)

    def share_in_place(self, elements: Array, dealer: int, randomness: Randomness) -> list[Share]:
        """Do as `share`, without checking the elements. The shares may overwrite them in memory."""
        return self.share_with_seeds(elements, dealer, self.draw_seeds(dealer, randomness))

    def draw_seeds(self, dealer: int, randomness: Randomness) -> dict[int, bytes]:
        """Draw a fresh seed for each of the dealer's `random_sites`."""
        if isinstance(self.holders, range):
            self._require_sites([dealer])
        return {site: randomness(SEED_BYTES) for site in self.random_sites(dealer)}

    def share_with_seeds(
        self, elements: Array, dealer: int, seeds: Mapping[int, bytes]
    ) -> list[Share]:
        """Do as `share_in_place`, given seeds that have never been used."""
        shares = self._complete(elements, dealer, seeds)
        columns = self.columns(elements.size)
        for site, seed in seeds.items():
            shares[site] = Share(seed if self.seeded else expand(self.field, seed, columns))
        return [shares[site] for site in self.holders]

    def add(self, shares: Iterable[Share], size: int) -> Share:
        """Add one site's shares of vectors of `size` secrets, giving its share of their sum."""
        return Share(self.add_elements(shares, size))

    def add_elements(self, shares: Iterable[Share], size: int) -> Array:
        """Do as `add`, and return the elements of the share."""
        total = np.zeros(self.columns(size), self.field.dtype)
        seeds = []
        for share in shares:
            if not isinstance(share.content, bytes):
                self.field.add_into(total, share.content)
            elif share.content:
                seeds.append(share.content)
        add_expansions(self.field, total, seeds)
        return total

    def read(self, data: bytes | memoryview, count: int) -> Array:
        """Read `count` elements that another site has sent, and refuse anything else."""
        elements = read_words(data, self.dtype, count)
        if not self.field.contains(elements):
            raise MessageError("the vector holds a number that is not below p")
        return elements

    def reconstruct(self, shares: Mapping[int, Share], size: int) -> Array:
        """Recover the `size` secrets from the shares of at least `threshold` sites."""
        pieces = {site: self.add_elements([share], size) for site, share in shares.items()}
        return self.open(pieces).reshape(-1)[:size]

    def for_columns(self, columns: slice) -> Self:
        """Return what reads and opens a range of columns. In one field, all ranges are alike."""
        return self

    def place(self, secrets: Array, columns: slice, opened: Array) -> None:
        """Write the opened rows of a range of columns into the padded vector of secrets."""
        secrets.reshape(self.packing, -1)[:, columns] = opened

    def open(self, pieces: Mapping[int, Array]) -> Array:
        """Recover the `packing` rows of secrets from the same columns of several sites' shares."""
        self._require_sites(pieces)
        if len(pieces) < self.threshold:
            raise InputError(f"opening needs {self.threshold} shares, not {len(pieces)}")
        return self._open(pieces)

    def _require_sites(self, sites: Collection[int]) -> None:
        if min(sites, default=0) < 0 or max(sites, default=0) >= self.sites:
            raise InputError(f"sites are numbered from 0 to {self.sites - 1}")

    @abstractmethod
    def random_sites(self, dealer: int) -> list[int]:
        """List the sites whose shares are drawn at random, whatever the secrets are."""

    @abstractmethod
    def _complete(
        self, secrets: Array, dealer: int, seeds: Mapping[int, bytes]
    ) -> dict[int, Share]:
        """Compute the remaining sites' shares, given the seeds of the random ones.

        It may overwrite `secrets`. This name and `_open` are part of the documented way to add a
        scheme.
        """

    @abstractmethod
    def _open(self, pieces: Mapping[int, Array]) -> Array:
        """Do the work of `open`, for pieces that are known to be enough."""


def read_words(data: bytes | memoryview, dtype: np.dtype[Any], count: int) -> Array:
    """View bytes as a vector of `count` words. They are copied only if they are not aligned."""
    if len(data) != count * dtype.itemsize:
        raise MessageError("the vector has the wrong length")
    vector = np.frombuffer(data, dtype)
    return vector if vector.flags.aligned else vector.copy()
