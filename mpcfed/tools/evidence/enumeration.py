"""Secrecy, by running the production code on every random choice in a tiny field.

A dealer's only randomness is its seeds. Here each seed runs through a table that has one seed for
every vector that it could expand to, so counting outcomes gives their exact distribution, on the
assumption that AES makes a fresh seed's expansion uniform.
"""

import hashlib
import io
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from mpcfed.arithmetic.field import Array, Field, fields_from
from mpcfed.arithmetic.seeds import SEED_BYTES
from mpcfed.errors import InputError
from mpcfed.protocol.machine import StoredMessage
from mpcfed.protocol.messages import Message, Vote, Want, to_bitmap
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.round import Round
from mpcfed.protocol.site import SECURE, Site, Summation
from mpcfed.protocol.state import State
from mpcfed.sharing.scheme import Scheme, Share
from mpcfed.sharing.sections import SectionedScheme
from mpcfed.tools.evidence.simulator import to_wire
from mpcfed.tools.evidence.trial import Ending, Trial
from mpcfed.tools.evidence.verdict import require
from mpcfed.tools.evidence.world import parameters_for

Vector = tuple[int, ...]
_PRIMES = 3, 5, 7, 11
_TRIES = 64  # for each vector; a fair expansion misses one with a chance of about e**-64


class TinyCase(NamedTuple):
    protocol: str
    prime: int
    sites: int
    colluders: int
    dropouts: int = 0
    columns: int = 1  # the length of a share
    sections: int = 1  # with several, each holds one secret and lies in the next smaller field

    @classmethod
    def smallest(cls, protocol: str, sites: int, colluders: int, **more: int) -> TinyCase:
        """In the smallest field that the scheme accepts. If there is none, using it says why."""
        for prime in _PRIMES:
            case = cls(protocol, prime, sites, colluders, **more)
            with suppress(InputError):
                case._schemes()
                break
        return case

    @property
    def parameters(self) -> Parameters:
        return parameters_for(self.sites, self.protocol, self.colluders, self.dropouts)

    @property
    def scheme(self) -> Scheme | SectionedScheme:
        first, *rest = schemes = self._schemes()
        return SectionedScheme(schemes, [1] * self.sections) if rest else first

    @property
    def share_primes(self) -> list[int]:
        """The prime of each element of a share."""
        return [scheme.field.prime for scheme in self._schemes()] * self.columns

    @property
    def update_primes(self) -> list[int]:
        """The prime of each element of an update."""
        return self.share_primes * (1 if self.sections > 1 else self.scheme.packing)

    def vectors(self) -> list[Vector]:
        """Every update that a site could have."""
        return list(itertools.product(*map(range, self.update_primes)))

    def tapes(self, dealer: int) -> list[bytes]:
        """Every random choice that a dealer could make, as its seeds end to end."""
        count = len(self._schemes()[0].random_sites(dealer))
        return [b"".join(chosen) for chosen in itertools.product(_seeds(self), repeat=count)]

    def _schemes(self) -> list[Scheme]:
        return list(map(self.parameters.scheme, fields_from(_field(self.prime), self.sections)))

    def __str__(self) -> str:
        return f"{self.protocol} (p={self.prime}, K={self.sites}, t={self.colluders})"


@cache
def _seeds(case: TinyCase) -> list[bytes]:
    """Find a seed for each share. If one section's mask told of another's, some would have none."""
    scheme, size, count = case.scheme, len(case.update_primes), math.prod(case.share_primes)
    found: dict[bytes, bytes] = {}
    for number in range(_TRIES * count):
        seed = number.to_bytes(SEED_BYTES)
        found.setdefault(scheme.add_elements([Share(seed)], size).tobytes(), seed)
        if len(found) == count:
            break
    require(len(found) == count, f"seeds expand to only {len(found)} of {count} vectors")
    return list(found.values())


def _deal(
    scheme: Scheme | SectionedScheme, vector: Vector, dealer: int, tape: bytes
) -> list[Share]:
    return scheme.share_in_place(np.array(vector, scheme.dtype), dealer, io.BytesIO(tape).read)


def compare_shares(case: TinyCase) -> int:
    """Each t other sites' shares, for each dealer, update and choice. Counts the dealings."""
    scheme, dealings = case.scheme, 0
    for dealer in range(case.sites):
        others = [site for site in range(case.sites) if site != dealer]
        coalitions, tapes = list(itertools.combinations(others, case.colluders)), case.tapes(dealer)
        first = None
        for vector in case.vectors():
            counts: Counter[object] = Counter()
            for tape in tapes:
                held = [bytes(share.content) for share in _deal(scheme, vector, dealer, tape)]
                counts.update(tuple((site, held[site]) for site in each) for each in coalitions)
            dealings, first = dealings + len(tapes), first or counts
            require(counts == first, f"in {case}, shares from site {dealer} depend on its update")
    return dealings


def compare_sums(case: TinyCase) -> int:
    """What any t sites get from the others, beside every share of the sum. Counts the outcomes.

    It runs no state machine, and so reaches more sites than `compare_views`. The coalition's own
    dealings are left out, since it can subtract them.
    """
    scheme, outcomes = case.scheme, 0

    @cache
    def dealings(dealer: int, vector: Vector) -> list[list[list[int]]]:
        dealt = (_deal(scheme, vector, dealer, tape) for tape in case.tapes(dealer))
        return [[scheme.add_elements([s], len(vector)).tolist() for s in each] for each in dealt]

    for corrupt in map(set, itertools.combinations(range(case.sites), case.colluders)):
        first = None
        for vectors in two_splits(case, corrupt):
            honest = [dealings(s, vectors[s]) for s in range(case.sites) if s not in corrupt]
            choices = np.array(list(itertools.product(*honest)))  # choice, dealer, holder, column
            received, sums = choices[:, :, sorted(corrupt)], choices.sum(axis=1) % case.share_primes
            views = Counter(zip(map(bytes, received.copy()), map(bytes, sums), strict=True))
            outcomes, first = outcomes + len(choices), first or views
            require(views == first, f"in {case}, sites {sorted(corrupt)} see more than the sum")
    return outcomes


def compare_views(case: TinyCase, corrupt: set[int], updates: Iterable[Sequence[Vector]]) -> int:
    """The view of the coordinator and these sites, for each list of updates. Counts the rounds.

    Views must be distributed alike if the coalition's updates and the sum are the same, and only
    then: the latter shows that the comparison can tell views apart.
    """
    tapes = [case.tapes(s)[-1:] if s in corrupt else case.tapes(s) for s in range(case.sites)]
    found: dict[object, set[frozenset[tuple[bytes, int]]]] = defaultdict(set)
    rounds = 0
    for vectors in updates:
        views = Counter(_view(case, corrupt, vectors, each) for each in itertools.product(*tapes))
        known = _total(vectors, case.update_primes), *(vectors[site] for site in sorted(corrupt))
        found[known].add(frozenset(views.items()))
        rounds += views.total()
    leaks = any(len(alike) > 1 for alike in found.values())
    require(not leaks, f"in {case}, sites {sorted(corrupt)} see more than the sum")
    require(len(set().union(*found.values())) == len(found), "different sums gave the same view")
    return rounds


def splits(case: TinyCase, corrupt: set[int], total: int) -> Iterator[list[Vector]]:
    """All updates of the honest sites that add up to `total` in each place. The rest have ones."""
    vectors, primes = case.vectors(), case.update_primes
    honest = [site for site in range(case.sites) if site not in corrupt]
    for chosen in itertools.product(vectors, repeat=len(honest)):
        if set(_total(chosen, primes)) == {total}:
            given = dict(zip(honest, chosen, strict=True))
            yield [given.get(site, (1,) * len(vectors[0])) for site in range(case.sites)]


def two_splits(case: TinyCase, corrupt: set[int]) -> list[list[Vector]]:
    """Two with the same sum, which differ in every place."""
    first, *_, last = splits(case, corrupt, total=0)
    return [first, last]


def _total(vectors: Sequence[Vector], primes: Sequence[int]) -> Vector:
    return tuple(sum(column) % prime for prime, *column in zip(primes, *vectors, strict=True))


def _view(
    case: TinyCase, corrupt: set[int], updates: Sequence[Vector], tapes: Sequence[bytes]
) -> bytes:
    trial = _TinyTrial(case, corrupt, updates, tapes)
    ending = trial.play()
    require(ending is Ending.RIGHT, f"a round of {case} ended {ending}: {trial.errors}")
    view = [(sender, recipient, to_wire(message)) for sender, recipient, message in trial.view]
    return hashlib.sha256(repr(view).encode()).digest()


class _TinyTrial(Trial):
    """One round on given updates and seeds. The coalition asks for every piece of the sum."""

    def __init__(
        self, case: TinyCase, corrupt: set[int], updates: Sequence[Vector], tapes: Sequence[bytes]
    ) -> None:
        everyone = to_bitmap(range(case.sites))

        def ask(sender: int, recipient: int, vote: Message) -> Iterator[tuple[int, Message]]:
            if isinstance(vote, Vote):
                yield sender, Want(vote.run, vote.round, vote.state, everyone)

        coalition = {*corrupt, case.parameters.coordinator}
        super().__init__(case.parameters, coalition, react=ask, size=len(updates[0]))
        self.field, self._updates, self._tapes = _field(case.prime), updates, tapes

    def update(self, site: int, step: int) -> Array:
        return self.field.elements(self._updates[site])

    def make_site(self, index: int, records: list[StoredMessage], state: State | None) -> Site:
        """Its nonce and its tag are fixed, since they are drawn apart from any update."""
        draws = io.BytesIO(bytes([index]) * SEED_BYTES + self._tapes[index])  # the nonce is first

        def draw(count: int) -> bytes:
            return bytes(count) if count % SEED_BYTES else draws.read(count)

        tiny = Summation(partial(Round, field=self.field), SECURE.digest)
        return Site(self.parameters, index, self.terms(index), 1, randomness=draw, summation=tiny)


_field = cache(Field)
