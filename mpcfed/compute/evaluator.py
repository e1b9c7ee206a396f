"""One holder's evaluation of a circuit, in flights of messages, without I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import Array
from mpcfed.arithmetic.seeds import SEED_BYTES, SeedStream
from mpcfed.compute import local
from mpcfed.compute.circuit import BITS_FLIGHT, INPUT_FLIGHT, SEED_FLIGHT, Circuit, Operation
from mpcfed.compute.exchanges import Exchange, Ring, Stream
from mpcfed.errors import InputError, MessageError
from mpcfed.sharing.scheme import Randomness, Scheme
from mpcfed.sharing.shamir import Shamir

Body = bytes | memoryview | Array  # an array must be contiguous


def computing_degree(colluders: int, quorum: int) -> int:
    """The most colluders that a computation among any quorum can withstand."""
    return min(colluders, (quorum - 1) // 2)


def output_scheme(field: Field, sites: int, degree: int) -> Shamir:
    """The scheme that opens the holders' shares of the outputs."""
    return Shamir(field, sites, degree)


class _FlightSection(NamedTuple):
    """The part of a flight's messages that belongs to one exchange."""

    count: Callable[[int], int]  # how many elements come from the holder at a position
    start: Callable[[], Exchange]
    keep: Callable[[Array], None]


class Evaluator:
    """Takes a holder's share of the sum to its share of the outputs. It can be used only once.

    For each of the flights 1 to `flights`: call `send`, give each message to its holder over a
    private link, and call `receive` with the message of every other holder. Then `outputs` is this
    holder's share under `output_scheme`. An attempt that is cut short is dropped, never resumed.

    `holders` are the numbers of the sites that compute, and `site` is this one's. `share` holds the
    elements of its share under `scheme`. All holders must give the same circuit, holders, degree
    and scheme.
    """

    def __init__(
        self,
        circuit: Circuit,
        holders: Collection[int],
        site: int,
        degree: int,
        scheme: Scheme,
        share: Array,
        randomness: Randomness,
    ) -> None:
        self._holders, self._field = sorted(set(holders)), circuit.field
        needed = max(2 * degree + 1, scheme.threshold)
        if degree < 1 or len(self._holders) < needed or site not in self._holders:
            raise InputError(
                f"Computing needs a degree of at least 1, and {needed} holders with this site"
                " among them."
            )
        if scheme.field != circuit.field or share.shape != (scheme.columns(circuit.input_size),):
            raise InputError(
                "The share is not one of this program's input, in the program's field."
            )
        self.flights, self.flight = circuit.flights, SEED_FLIGHT  # the next to be received
        self._gates, self._randomness = circuit.gates, randomness
        self._ring = Ring(self._field, self._holders, self._holders.index(site), degree)
        self._others = {s: position for position, s in enumerate(self._holders) if s != site}
        self._values: dict[int, Array] = {}
        self._uses = Counter(operand for gate in self._gates for operand in gate.operands)
        self._started: list[Exchange] | None = None
        self._local: dict[int, list[int]] = defaultdict(list)
        self._sections: dict[int, list[_FlightSection]] = defaultdict(list)
        self._plan_input(scheme, self._field.elements(share))
        self._plan_gates()
        self._counts = {f: [s.count for s in sections] for f, sections in self._sections.items()}

    def length(self, flight: int, sender: int) -> int:
        """How many bytes the sender's message in any flight must have. It may be 0."""
        position = self._others[sender]
        if flight == SEED_FLIGHT:
            return SEED_BYTES if position in self._ring.leaders else 0
        elements = sum(count(position) for count in self._counts.get(flight, ()))
        return elements * self._field.dtype.itemsize

    def send(self) -> dict[int, Array]:
        """Returns this flight's message for each other holder, as a vector of bytes."""
        if self._started is not None or self.flight > self.flights:
            raise InputError("Each flight is sent once, after the one before has been received.")
        self._started = [section.start() for section in self._sections[self.flight]]
        if self.flight == SEED_FLIGHT:
            return self._send_seeds()
        return {
            site: self._join(
                [e.outgoing[position] for e in self._started if position in e.outgoing]
            ).view(np.uint8)
            for site, position in self._others.items()
        }

    def receive(self, messages: Mapping[int, Body]) -> None:
        """Takes this flight's messages. After a MessageError, nothing has changed."""
        if self._started is None:
            raise InputError("A flight must be sent before it is received.")
        if messages.keys() != self._others.keys():
            raise MessageError("A flight needs exactly one message from each other holder.")
        bodies = {self._others[site]: self._read(site, body) for site, body in messages.items()}
        if self.flight == SEED_FLIGHT:
            for leader in self._ring.leaders:
                self._ring.streams[leader] = self._stream(bodies[leader].tobytes())
        for section, exchange in zip(self._sections.pop(self.flight), self._started, strict=True):
            counts = {position: section.count(position) for position in bodies}
            section.keep(exchange.finish({p: bodies[p][:count] for p, count in counts.items()}))
            bodies = {position: bodies[position][count:] for position, count in counts.items()}
        self._started = None
        for number in self._local.pop(self.flight, ()):
            self._values[number] = local.evaluate(
                self._field, self._gates[number], self._operands(number)
            )
        self.flight += 1

    @property
    def outputs(self) -> Array:
        if self.flight <= self.flights:
            raise InputError("The outputs are not there until the last flight has been received.")
        return self._values[len(self._gates) - 1]

    def _plan_input(self, scheme: Scheme, share: Array) -> None:
        # Opening is linear, so opening unit vectors gives the weight of each holder's share.
        dealers = self._holders[: scheme.threshold]
        units = np.eye(len(dealers), dtype=self._field.dtype)
        weights = scheme.open(dict(zip(dealers, units, strict=True)))
        self._plan_resharing(
            INPUT_FLIGHT, share.size, lambda: share, weights, partial(self._keep, [0])
        )

    def _plan_gates(self) -> None:
        batches: dict[tuple[int, Operation], list[int]] = defaultdict(list)
        for number, gate in enumerate(self._gates):
            if gate.operation >= Operation.CONSTANT:
                self._local[max(gate.flight, SEED_FLIGHT)].append(number)
            elif gate.operation is not Operation.INPUT:
                batches[gate.flight, gate.operation].append(number)
        for (flight, operation), numbers in sorted(batches.items()):
            size = sum(self._gates[number].size for number in numbers)
            gather, keep = partial(self._gather, numbers), partial(self._keep, numbers)
            if operation is Operation.BITS:
                self._plan_bits(size, keep)
            elif operation is Operation.RESHARE:
                self._plan_resharing(flight, size, gather, self._ring.product_weights, keep)
            else:
                self._plan_opening(flight, size, gather, keep)

    def _plan_resharing(
        self,
        flight: int,
        size: int,
        values: Callable[[], Array],
        weights: Array,
        keep: Callable[[Array], None],
    ) -> None:
        count = partial(self._ring.dealt_count, size, weights.shape[1])
        self._sections[flight].append(
            _FlightSection(count, lambda: self._ring.reshare(values(), weights), keep)
        )

    def _plan_opening(
        self, flight: int, size: int, shares: Callable[[], Array], keep: Callable[[Array], None]
    ) -> None:
        self._sections[flight].append(
            _FlightSection(lambda _: size, lambda: self._ring.open(shares()), keep)
        )

    def _plan_bits(self, size: int, keep: Callable[[Array], None]) -> None:
        """In three flights: random values, then their squares, then the roots of those."""
        ring = self._ring
        held: list[Array] = []
        dealt = -(-size // ring.random_weights.shape[0])
        draw = partial(ring.draw, ring.position, dealt)
        self._plan_resharing(
            INPUT_FLIGHT,
            dealt,
            draw,
            ring.random_weights,
            lambda randoms: held.append(randoms[:size]),
        )

        def slice_size(position: int) -> int:
            return len(range(size)[ring.part(size, position)])

        squares = _FlightSection(
            lambda _: slice_size(ring.position), lambda: ring.open_squares(held[0]), held.append
        )
        roots = _FlightSection(slice_size, lambda: ring.make_bits(*held), keep)
        self._sections[BITS_FLIGHT - 1].insert(0, squares)
        self._sections[BITS_FLIGHT].insert(0, roots)

    def _send_seeds(self) -> dict[int, Array]:
        ring = self._ring
        seeds = {each: self._randomness(SEED_BYTES) for each in [ring.position, *ring.followers]}
        ring.streams.update({position: self._stream(seed) for position, seed in seeds.items()})
        return {
            site: np.frombuffer(seeds.get(p, b""), np.uint8) for site, p in self._others.items()
        }

    def _stream(self, seed: bytes) -> Stream:
        return SeedStream(self._field, seed)

    def _read(self, sender: int, body: Body) -> Array:
        octets = np.frombuffer(body, np.uint8)
        if octets.size != self.length(self.flight, sender):
            raise MessageError(
                f"Site {sender}'s message in flight {self.flight} has the wrong length."
            )
        if self.flight == SEED_FLIGHT:
            return octets
        elements: Array = np.require(octets.view(self._field.dtype), requirements="A")
        if not self._field.contains(elements):
            raise MessageError(f"Site {sender}'s message holds a number outside the field.")
        return elements

    def _operands(self, number: int) -> list[Array]:
        """Returns a gate's operands, and forgets those that no later gate needs."""
        numbers = self._gates[number].operands
        operands = [self._values[operand] for operand in numbers]
        for operand in numbers:
            self._uses[operand] -= 1
            if not self._uses[operand]:
                del self._values[operand]
        return operands

    def _gather(self, numbers: list[int]) -> Array:
        return self._join([self._operands(number)[0].reshape(-1) for number in numbers])

    def _keep(self, numbers: list[int], values: Array) -> None:
        for number in numbers:
            gate = self._gates[number]
            self._values[number], values = (
                values[: gate.size].reshape(gate.shape),
                values[gate.size :],
            )

    def _join(self, vectors: list[Array]) -> Array:
        if len(vectors) == 1:
            return vectors[0]
        return np.concatenate([np.empty(0, self._field.dtype), *vectors])
