"""Additive sharing: the shares add up to the secrets, and all of them are needed."""

from collections.abc import Mapping

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.seeds import add_expansions
from mpcfed.errors import InputError
from mpcfed.sharing.scheme import ZEROS, Scheme, Share


class Additive(Scheme):
    """Every other site gets a random share, and the dealer keeps the remainder.

    With `seeded=False` the random shares are written out in full, as in a textbook.

    With `pairwise=True` only one site of each pair gives the other a random share, and gets zeros
    back, which halves the work. That is for sums in which dealers keep their own shares: any two
    honest dealers still have a random share between them, which hides how they split their sum.
    """

    packing = 1

    def __init__(
        self, field: Field, sites: int, *, seeded: bool = True, pairwise: bool = False
    ) -> None:
        if sites < 2:
            raise InputError("sharing needs at least 2 sites")
        super().__init__(field, sites, seeded)
        self.threshold, self.pairwise = sites, pairwise

    def random_sites(self, dealer: int) -> list[int]:
        others = [site for site in range(self.sites) if site != dealer]
        # The lower-numbered of a pair gives if their numbers have an odd sum, and else the higher.
        return [s for s in others if not self.pairwise or (dealer + s) % 2 == (dealer < s)]

    def _complete(
        self, secrets: Array, dealer: int, seeds: Mapping[int, bytes]
    ) -> dict[int, Share]:
        """Give the dealer the secrets minus the random shares, and any remaining site zeros."""
        add_expansions(self.field, secrets, list(seeds.values()), negate=True)
        return dict.fromkeys(range(self.sites) - seeds.keys(), ZEROS) | {dealer: Share(secrets)}

    def _open(self, pieces: Mapping[int, Array]) -> Array:
        return self.add_elements(map(Share, pieces.values()), pieces[0].size)[None]


def pairwise(field: Field, sites: int, colluders: int, quorum: int) -> Additive:
    """Make the scheme of the protocol `additive`."""
    return Additive(field, sites, pairwise=True)


def textbook(field: Field, sites: int, colluders: int, quorum: int) -> Additive:
    """Make the scheme of the protocol `additive-textbook`."""
    return Additive(field, sites, seeded=False)
