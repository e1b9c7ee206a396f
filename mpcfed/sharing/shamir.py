"""Packed Shamir sharing (Franklin and Yung).

Each column of secrets lies on a polynomial f of degree colluders + packing - 1: secret k is
f(-1 - k), and site i's share is f(i + 1). The dealer fixes f by the secrets and by `colluders`
random shares. Any `colluders` shares are then uniform whatever the secrets, since together with
the secrets they determine those random shares one to one.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from math import prod

import numpy as np

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.seeds import SeedStream
from mpcfed.errors import InputError, RunError
from mpcfed.sharing.scheme import Scheme, Share

_BLOCK_COLUMNS = 16384  # so that the rows in hand stay in the cache
_OFF_THE_POLYNOMIAL = "the shares do not lie on one polynomial: a site sent a false one"


class Shamir(Scheme):
    """Hides the secrets from any `colluders` sites; any `colluders + packing` can open them.

    `packing=1, seeded=False` is the textbook form.
    """

    def __init__(
        self, field: Field, sites: int, colluders: int, *, packing: int = 1, seeded: bool = True
    ) -> None:
        if colluders < 1 or packing < 1 or colluders + packing > sites:
            raise InputError("Shamir needs 1 <= colluders and 1 <= packing <= sites - colluders")
        if sites + packing >= field.prime:
            raise InputError(f"p = {field.prime} has too few points for these sites and secrets")
        super().__init__(field, sites, seeded)
        self.colluders, self.packing, self.threshold = colluders, packing, colluders + packing
        self._secret_points = tuple(-1 - k for k in range(packing))

    def random_sites(self, dealer: int) -> list[int]:
        holders = self.holders
        place = holders.index(dealer) if dealer in holders else dealer
        return [holders[(place + step) % len(holders)] for step in range(1, self.colluders + 1)]

    def _complete(
        self, secrets: Array, dealer: int, seeds: Mapping[int, bytes]
    ) -> dict[int, Share]:
        """Evaluate, at the other sites' points, the polynomials that secrets and seeds fix."""
        others = sorted(self.holders - seeds.keys())
        matrix = lagrange(self.field, self._secret_points + _points(seeds), _points(others))
        streams = [SeedStream(self.field, seed) for seed in seeds.values()]

        def evaluate(known: Array) -> Array:
            for row, stream in zip(known[self.packing :], streams, strict=True):
                stream.fill(row)
            return self.field.combine(matrix, known)

        shares = self._overwrite_by_blocks(secrets, len(others), evaluate)
        return dict(zip(others, map(Share, shares), strict=True))

    def _overwrite_by_blocks(
        self, secrets: Array, count: int, evaluate: Callable[[Array], Array]
    ) -> list[Array]:
        """Make `count` shares, a block of columns at a time, reusing the memory of the secrets.

        `evaluate` gets `threshold` rows, of which the first `packing` hold the secrets, padded with
        zeros. It returns a row for each share. Those replace the full rows of secrets, and only the
        shares that are left over take new memory.
        """
        columns = self.columns(secrets.size)
        full = secrets.size // max(columns, 1)
        rows, rest = secrets[: full * columns].reshape(full, columns), secrets[full * columns :]
        more_rows = np.empty((count - full, columns), self.dtype)
        for block in _blocks(columns):
            known = np.empty((self.threshold, block.stop - block.start), self.dtype)
            known[:full], known[full : self.packing] = rows[:, block], 0
            known[full, : rest[block].size] = rest[block]
            shares = evaluate(known)
            rows[:, block], more_rows[:, block] = shares[:full], shares[full:]
        return [*rows, *more_rows]

    def _open(self, pieces: Mapping[int, Array]) -> Array:
        """Interpolate from the first `threshold` pieces, and check that the spare ones agree."""
        sites = sorted(pieces)
        used, spare = sites[: self.threshold], sites[self.threshold :]
        matrix = lagrange(self.field, _points(used), self._secret_points + _points(spare))
        secrets = np.empty((self.packing, pieces[used[0]].size), self.field.dtype)
        for block in _blocks(secrets.shape[1]):
            shares = np.array([pieces[site][block] for site in sites])
            values = self.field.combine(matrix, shares[: self.threshold])
            if (values[self.packing :] != shares[self.threshold :]).any():
                raise RunError(_OFF_THE_POLYNOMIAL, suspects=sites)
            secrets[:, block] = values[: self.packing]
        return secrets


def packed(field: Field, sites: int, colluders: int, quorum: int) -> Shamir:
    """Make the scheme of the protocol `shamir`, which packs as much as a quorum can open."""
    return Shamir(field, sites, colluders, packing=quorum - colluders)


def textbook(field: Field, sites: int, colluders: int, quorum: int) -> Shamir:
    """Make the scheme of the protocol `shamir-textbook`."""
    return Shamir(field, sites, colluders, seeded=False)


def _blocks(columns: int) -> list[slice]:
    starts = range(0, columns, _BLOCK_COLUMNS)
    return [slice(start, min(start + _BLOCK_COLUMNS, columns)) for start in starts]


def _points(sites: Iterable[int]) -> tuple[int, ...]:
    return tuple([site + 1 for site in sites])


@lru_cache(maxsize=256)
def lagrange(field: Field, known: tuple[int, ...], wanted: tuple[int, ...]) -> Array:
    """Compute the matrix that takes a polynomial's values at `known` to its values at `wanted`."""
    p = field.prime
    inverse = lru_cache(maxsize=None)(field.inverse)  # the same few differences recur
    weights = [inverse(prod(x - y for y in known if y != x) % p) for x in known]
    rows = []
    for z in wanted:
        whole = prod(z - x for x in known) % p
        rows.append([whole * w * inverse(z - x) % p for x, w in zip(known, weights, strict=True)])
    matrix = np.array(rows, field.dtype)
    matrix.flags.writeable = False
    return matrix
