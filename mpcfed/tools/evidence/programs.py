"""What holders see of a program, by running the evaluator on every random choice in a tiny field.

The evaluator works on vectors, so one run covers all choices: each column gets one of them. Only
the streams are replaced, on the assumption that AES makes them uniform. Those that the coalition
knows are held at arbitrary values, and all the others are enumerated.
"""

import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import Array
from mpcfed.arithmetic.seeds import SEED_BYTES, expand
from mpcfed.compute import masks
from mpcfed.compute.circuit import BITS_FLIGHT, SEED_FLIGHT, SHARED, Operation
from mpcfed.compute.evaluator import Evaluator, output_scheme
from mpcfed.compute.wires import Builder, Wire, concatenate
from mpcfed.protocol.parameters import PROTOCOLS
from mpcfed.sharing.scheme import Scheme
from mpcfed.sharing.shamir import Shamir, lagrange
from mpcfed.tools.evidence.verdict import Checks, require
from mpcfed.tools.evidence.world import parameters_for

PRIME, WIDTH = 7, 3
Views = Counter[bytes]
CHECKS = Checks()


class ProgramOutcome(NamedTuple):
    """Each has a column for every random choice."""

    view: Array  # every message that the coalition received
    output_shares: Array
    outputs: Array


@dataclass
class _Tape:
    """Stands in for a seed's stream. Its k-th draw is the k-th row, or `rest` if there is none."""

    rows: list[Array]
    rest: int
    width: int
    drawn: int = 0

    def fill(self, out: Array) -> Array:
        draws, columns = np.divmod(np.arange(self.drawn, self.drawn + out.size), self.width)
        out[:] = self.rest
        for draw, row in enumerate(self.rows):
            out[draws == draw] = row[columns[draws == draw] % row.size]
        self.drawn += out.size
        return out


@dataclass
class Scene:
    """A circuit among holders, some of whom are curious."""

    scheme: Scheme
    degree: int
    corrupt: tuple[int, ...]
    build: Callable[[Builder, int], Wire]  # given the builder and the number of columns
    given_bits: bool = False  # whether a mask's bits are taken as fair, and enumerated too
    last_flight: int | None = None  # of those that are watched
    copies: int = 1  # of each column

    def run(self, shares: Sequence[Sequence[int]]) -> ProgramOutcome:
        """`shares` has each holder's share of the sum, which is the same in every column."""
        _, tapes = self._play(shares, {}, np.zeros((WIDTH, 1), int))
        hidden = {seed: draws for seed, draws in tapes.items() if not {*seed[:2]} & {*self.corrupt}}
        sizes = [2] * WIDTH * self.given_bits + [PRIME] * sum(hidden.values())
        digits = iter(np.indices(sizes).reshape(len(sizes), math.prod(sizes)))
        bits = [
            next(digits) if self.given_bits else np.zeros(math.prod(sizes), int)
            for _ in range(WIDTH)
        ]
        rows = {seed: list(itertools.islice(digits, draws)) for seed, draws in hidden.items()}
        return self._play(shares, rows, np.array(bits))[0]

    def _play(
        self, shares: Sequence[Sequence[int]], rows: dict[bytes, list[Array]], bits: Array
    ) -> tuple[ProgramOutcome, dict[bytes, int]]:
        """Also returns how many draws each stream gave in the watched flights."""
        field, sites, choices = self.scheme.field, range(self.scheme.sites), bits.shape[1]
        width, scene = choices * self.copies, self
        builder = Builder(field, len(shares[0]) * self.scheme.packing * width)
        circuit = builder.finish(self.build(builder, width))
        tapes: dict[bytes, _Tape] = {}

        class TinyEvaluator(Evaluator):
            def _stream(self, seed: bytes) -> _Tape:
                tapes[seed] = _Tape(rows.get(seed, []), int(expand(field, seed, 1)[0]), width)
                return tapes[seed]

            def _plan_bits(self, size: int, keep: Callable[[Array], None]) -> None:
                if not scene.given_bits:
                    return super()._plan_bits(size, keep)
                return keep(scene._share_bits(bits.reshape(-1))[self._ring.position])

        def seeds_of(site: int) -> Callable[[int], bytes]:
            """A seed's first two bytes name the holders who know it."""
            ends = ((site + step) % len(sites) for step in itertools.count())
            return lambda _: bytes([site, next(ends)]).ljust(SEED_BYTES)

        holders = [
            TinyEvaluator(
                circuit,
                sites,
                s,
                self.degree,
                self.scheme,
                np.repeat(shares[s], width).astype(field.dtype),
                seeds_of(s),
            )
            for s in sites
        ]
        seen, draws = [np.zeros(choices, field.dtype)], {}
        for flight in range(SEED_FLIGHT, circuit.flights + 1):
            sent = _fly(holders)
            if SEED_FLIGHT < flight <= (self.last_flight or flight):
                seen += [to[s].view(field.dtype) for to in sent for s in self.corrupt if s in to]
                draws = {seed: tape.drawn // width for seed, tape in tapes.items()}
        outputs = [holder.outputs for holder in holders]
        opened = output_scheme(field, len(sites), self.degree).open(dict(enumerate(outputs)))
        view, held = np.concatenate(seen), np.concatenate(outputs)
        return ProgramOutcome(*(each.reshape(-1, choices) for each in (view, held, opened))), draws

    def _share_bits(self, bits: Array) -> list[Array]:
        """The one curious holder's share of every bit is 1."""
        field, (curious,) = self.scheme.field, self.corrupt
        honest = tuple(site + 1 for site in range(self.scheme.sites) if site != curious)
        known = np.array([bits, np.ones_like(bits)], field.dtype)
        shares = list(field.combine(lagrange(field, (-1, curious + 1), honest), known))
        return [*shares[:curious], known[1], *shares[curious:]]


def _fly(holders: Sequence[Evaluator]) -> list[dict[int, Array]]:
    """Carries out one flight, and returns what each holder sent."""
    sent = [holder.send() for holder in holders]
    for site, holder in enumerate(holders):
        holder.receive({other: to[site] for other, to in enumerate(sent) if other != site})
    return sent


def _tally(*parts: Array) -> Views:
    return Counter(map(bytes, np.concatenate(parts).T.astype(np.uint8, order="C")))


def _distance(one: Views, other: Views) -> Fraction:
    """The statistical distance between two distributions."""
    return Fraction((one - other).total(), one.total())


def _sharings(scene: Scene, secrets: Sequence[int]) -> list[list[int]]:
    """Textbook Shamir shares of the secrets, of which the coalition's are always 1."""
    field, sites = scene.scheme.field, range(scene.scheme.sites)
    fixed = [*scene.corrupt, *(s for s in sites if s not in scene.corrupt)][: scene.degree]
    rest = [site for site in sites if site not in fixed]
    weights = lagrange(field, (-1, *(s + 1 for s in fixed)), tuple(s + 1 for s in rest))
    ones = [[1] * len(secrets)] * scene.degree
    shares = field.combine(weights, np.array([secrets, *ones])).tolist()
    return [shares[rest.index(site)] if site in rest else ones[0] for site in sites]


def _product(builder: Builder, width: int) -> Wire:
    factors = builder.input.reshape(-1, width)
    return factors.take(0) * factors.take(-1)


@CHECKS.claim("Resharing shows t' holders nothing of the others' shares of the sum")
def resharing_hides_the_sum() -> str:
    choices = 0
    for protocol, curious in itertools.product(PROTOCOLS, range(3)):
        scheme = parameters_for(3, protocol).scheme(Field(PRIME))
        scene = Scene(scheme, 1, (curious,), lambda builder, _: builder.input)
        first = None
        for one, other in zip(range(PRIME), [0, 3, 1, 1, 6, 2, 5], strict=True):
            shares = [[one], [other]]
            shares.insert(curious, [1])
            views = _tally(scene.run(shares).view)
            choices, first = choices + views.total(), first or views
            require(views == first, f"under {protocol}, holder {curious} sees others' shares")
    return f"{choices:,} random choices in {len(PROTOCOLS)} protocols among 3 holders, p = {PRIME}"


@CHECKS.claim(
    "A product shows t' holders nothing of its factors, and its shares show only the product"
)
def products_hide_their_factors() -> str:
    field, choices = Field(PRIME), 0
    pairs = [(0, 0), (0, 3), (1, 6), (2, 3), (5, 5), (6, 4)]
    settings: list[tuple[int, tuple[int, ...], Sequence[Sequence[int]]]] = [
        *((3, (curious,), pairs) for curious in range(3)),
        *((5, coalition, [(0,), (3,)]) for coalition in [(0, 2), (3, 4)]),
    ]
    for sites, corrupt, factors in settings:
        scene = Scene(Shamir(field, sites, len(corrupt)), len(corrupt), corrupt, _product)
        first = None
        for secrets in factors:
            view, _, outputs = scene.run(_sharings(scene, secrets))
            require((outputs == secrets[0] * secrets[-1] % PRIME).all(), "a product is wrong")
            choices, first = choices + view.shape[1], first or _tally(view)
            require(_tally(view) == first, f"holders {list(corrupt)} of {sites} see the factors")
    outsider = Scene(Shamir(field, 3, 1), 1, (), _product)
    for secret in 2, PRIME - 2:
        views = _tally(outsider.run(_sharings(outsider, [secret])).output_shares)
        uniform = len(views) == PRIME and len(set(views.values())) == 1
        require(uniform, "the shares of an output are not a fresh sharing of it")
    return f"{choices:,} random choices among 3 and 5 holders, p = {PRIME}"


@CHECKS.claim("Random bits are fair, whatever t' holders see of their making")
def bits_are_fair() -> str:
    def two_bits(builder: Builder, width: int) -> Wire:
        return builder.add(Operation.BITS, [], (2 * width,), SHARED)

    # Each holder is shown a third of the squares. With three copies of each column, the thirds end
    # between copies.
    scene = Scene(Shamir(Field(PRIME), 3, 1), 1, (1,), two_bits, last_flight=BITS_FLIGHT, copies=3)
    view, _, outputs = scene.run([[], [], []])
    bits = outputs[:: scene.copies]
    require((bits <= 1).all(), "a random bit is neither 0 nor 1")
    real = _tally(np.tile(view, 4), np.tile(bits, 4))
    ideal = _tally(np.tile(view, 4), np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], view.shape[1], axis=1))
    distance = _distance(real, ideal)
    require(distance <= Fraction(2, 2 * PRIME), f"two bits are {distance} away from fair ones")
    return f"{view.shape[1]:,} random choices, p = {PRIME}: two bits are within {distance} of fair"


@CHECKS.claim("A masked opening shows t' holders nothing, to within 2**-w for p = 2**w - 1")
def masks_hide_the_value() -> str:
    choices, farthest = 0, Fraction(0)
    for curious in range(3):
        scene = Scene(
            Shamir(Field(PRIME), 3, 1),
            1,
            (curious,),
            lambda builder, _: masks.truncate(builder.input, 1),
            given_bits=True,
        )
        views = [_tally(scene.run(_sharings(scene, [secret])).view) for secret in range(PRIME)]
        choices += sum(each.total() for each in views)
        farthest = max(farthest, *itertools.starmap(_distance, itertools.combinations(views, 2)))
    require(farthest <= Fraction(1, 2**WIDTH), f"the views of two secrets are {farthest} apart")
    return f"{choices:,} random choices, p = {PRIME}: views are at most {farthest} apart"


@CHECKS.claim("Every masked opening has a mask of its own, over all the bits of the wide field")
def masks_are_fresh() -> str:
    # All the secrets are zeros, so equal masks would give equal openings.
    size, sites = 100, range(3)
    builder = Builder(Field.WIDE, size)
    for wire in builder.input, builder.input * 2, builder.input * builder.input:
        masks.truncate(wire, 1)
    circuit = builder.finish(concatenate([opened for _, opened in builder.masked.values()]))
    scheme, zeros = output_scheme(Field.WIDE, len(sites), 1), np.zeros(size, Field.WIDE.dtype)
    runs = []
    for _ in range(2):
        holders = [Evaluator(circuit, sites, s, 1, scheme, zeros.copy(), os.urandom) for s in sites]
        for _ in range(circuit.flights):
            _fly(holders)
        runs.append(scheme.open({site: holders[site].outputs for site in sites})[0])
    opened = np.concatenate(runs)
    require(np.unique(opened).size == opened.size, "two openings had the same mask")
    ones = (opened[:, None] >> np.arange(builder.width, dtype=opened.dtype) & 1).mean(axis=0)
    # Fair bits miss this less than once in 10**20 audits.
    require((abs(ones - 0.5) < 0.25).all(), "a bit of the masks is far from fair")
    return f"{opened.size} openings of zeros in two runs all differ, and each of their bits varies"
