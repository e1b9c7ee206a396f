"""Additive sharing: the shares add up to the secrets, and all of them are needed."""

from collections.abc import Mapping

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import Array
from mpcfed.arithmetic.seeds import add_expansions
from mpcfed.errors import InputError
from mpcfed.sharing.scheme import Scheme, Share


class Additive(Scheme):
    """Every other site gets a random share, and the dealer keeps the remainder.

    With `seeded=False` the random shares are written out in full, as in a textbook.
    """

    packing = 1

    def __init__(self, field: Field, sites: int, *, seeded: bool = True) -> None:
        if sites < 2:
            raise InputError("sharing needs at least 2 sites")
        super().__init__(field, sites, seeded)
        self.threshold = sites

    def random_sites(self, dealer: int) -> list[int]:
        return [site for site in range(self.sites) if site != dealer]

    def _complete(self, secrets: Array, seeds: Mapping[int, bytes]) -> dict[int, Share]:
        (dealer,) = set(range(self.sites)) - seeds.keys()
        add_expansions(self.field, secrets, list(seeds.values()), negate=True)
        return {dealer: Share(secrets)}

    def _open(self, pieces: Mapping[int, Array]) -> Array:
        return self.add_elements(map(Share, pieces.values()), pieces[0].size)[None]
