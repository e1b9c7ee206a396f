"""Packed Shamir sharing (Franklin and Yung).

Each column of secrets lies on a polynomial f of degree colluders + packing - 1: secret k is
f(-1 - k), and site i's share is f(i + 1). The dealer fixes f by the secrets and by `colluders`
random shares. Any `colluders` shares are then uniform whatever the secrets, since together with
the secrets they determine those random shares one to one.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from math import prod

import numpy as np

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import Array
from mpcfed.arithmetic.seeds import SeedStream
from mpcfed.errors import InputError, RunError
from mpcfed.sharing.scheme import Scheme, Share


class Shamir(Scheme):
    """Hides the secrets from any `colluders` sites; any `colluders + packing` can open them.

    `packing=1, seeded=False` is the textbook form.
    """

    def __init__(
        self, field: Field, sites: int, colluders: int, *, packing: int = 1, seeded: bool = True
    ) -> None:
        if colluders < 1 or packing < 1 or colluders + packing > sites:
            raise InputError(
                "Shamir needs colluders, packing >= 1 and colluders + packing <= sites"
            )
        if sites + packing >= field.prime:
            raise InputError(f"p = {field.prime} has too few points for these sites and secrets")
        super().__init__(field, sites, seeded)
        self.colluders, self.packing, self.threshold = colluders, packing, colluders + packing
        self._secret_points = tuple(-1 - k for k in range(packing))

    def random_sites(self, dealer: int) -> list[int]:
        return [(dealer + step) % self.sites for step in range(1, self.colluders + 1)]

    def _complete(self, secrets: Array, seeds: Mapping[int, bytes]) -> dict[int, Share]:
        known = np.empty((self.threshold, self.columns(secrets.size)), self.field.dtype)
        packed = known[: self.packing].reshape(-1)
        packed[: secrets.size] = secrets
        packed[secrets.size :] = 0
        for row, seed in zip(known[self.packing :], seeds.values(), strict=True):
            SeedStream(self.field, seed).fill(row)
        others = [site for site in range(self.sites) if site not in seeds]
        matrix = lagrange(self.field, self._secret_points + _points(seeds), _points(others))
        return dict(zip(others, map(Share, self.field.combine(matrix, known)), strict=True))

    def _open(self, pieces: Mapping[int, Array]) -> Array:
        sites = sorted(pieces)
        used, spare = sites[: self.threshold], sites[self.threshold :]
        matrix = lagrange(self.field, _points(used), self._secret_points + _points(spare))
        values = self.field.combine(matrix, np.stack([pieces[site] for site in used]))
        for site, expected in zip(spare, values[self.packing :], strict=True):
            if not np.array_equal(pieces[site], expected):
                raise RunError("the shares do not lie on one polynomial: a site sent a false one")
        return values[: self.packing]


def _points(sites: Iterable[int]) -> tuple[int, ...]:
    return tuple(site + 1 for site in sites)


@lru_cache(maxsize=256)
def lagrange(field: Field, known: tuple[int, ...], wanted: tuple[int, ...]) -> Array:
    """The matrix that takes a polynomial's values at `known` to those at other points."""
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
