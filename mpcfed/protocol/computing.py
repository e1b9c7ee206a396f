"""The flights of a program, in which holders turn shares of a sum into shares of the outputs."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial

from mpcfed.arithmetic.field import Array, Field
from mpcfed.arithmetic.seeds import SEED_BYTES
from mpcfed.compute import Evaluator, computing_degree
from mpcfed.compute.circuit import BITS_FLIGHT, INPUT_FLIGHT, SEED_FLIGHT, Circuit, Operation
from mpcfed.errors import InputError, MessageError
from mpcfed.protocol import messages
from mpcfed.protocol.machine import Machine, Wait
from mpcfed.protocol.messages import Binding, Body, Flight
from mpcfed.sharing.scheme import Scheme

# The links allow more than this many further messages whenever the machine reports progress.
_FLIGHTS_PER_PROGRESS = 16
# In operations on elements. Less work takes milliseconds, and another thread would only slow it.
_LEAST_OFFLOADED, _OVERHEAD_OF_A_GATE = 2**23, 2**12


def require_sendable(circuit: Circuit) -> None:
    """Refuse a circuit if a message in one of its flights could be too long for the links."""
    elements = Counter(dict.fromkeys(range(BITS_FLIGHT), circuit.random_bits))
    for gate in circuit.gates:
        if gate.operation < Operation.CONSTANT:
            elements[gate.flight] += gate.size
    if max(elements.values()) * circuit.field.dtype.itemsize > (most := messages.MAX_BODY_BYTES):
        raise InputError(f"a program is limited to {most:,} bytes in one flight of messages")


@lru_cache(1)  # Newton's method runs one circuit in many rounds
def _operations_by_flight(circuit: Circuit) -> Counter[int]:
    """Estimate how many operations on elements the gates of each flight take."""
    operations = Counter(dict.fromkeys(range(INPUT_FLIGHT, BITS_FLIGHT), circuit.random_bits))
    sizes = [gate.size for gate in circuit.gates]
    for gate, own_size in zip(circuit.gates, sizes, strict=True):
        size = max([own_size, *map(sizes.__getitem__, gate.operands)])
        if gate.operation is Operation.MATMUL:
            size += own_size * circuit.gates[gate.operands[1]].shape[0]
        operations[max(gate.flight, SEED_FLIGHT)] += size + _OVERHEAD_OF_A_GATE
    return operations


class _Work:
    """The arithmetic between two flights. It touches only the evaluator, so it can be offloaded."""

    def __init__(self, prepare: Callable[[], Evaluator]) -> None:
        self._prepare = prepare
        self.evaluator: Evaluator | None = None  # it stays None if a message is malformed
        self.outgoing: dict[int, Array] = {}
        self.is_done = False

    def __call__(self) -> None:
        try:
            evaluator = self._prepare()
        except MessageError:
            self.is_done = True
            return
        if evaluator.flight <= evaluator.flights:
            self.outgoing = evaluator.send()
        self.evaluator, self.is_done = evaluator, True


class Computing:
    """This holder's one attempt at a round's program. Nothing of it is stored.

    In each flight it sends every other holder one message, and waits for one from each. The attempt
    ends with `outputs`, or is abandoned for good if an awaited holder is away or too slow.
    """

    def __init__(self, site: Machine, binding: Binding, scheme: Scheme) -> None:
        self._site, self._binding, self._scheme = site, binding, scheme
        self.outputs: Array | None = None  # this holder's share of them
        self.is_over = False
        self._others: frozenset[int] | None = None  # the other holders, once they are known
        self._evaluator: Evaluator | None = None
        self._work: _Work | None = None
        self._operations: Counter[int] = Counter()
        self._sent_flights = self._taken_flights = 0
        # By flight, and then by the other holder. Each has at most two flights.
        self._received: dict[int, dict[int, Body]] = {}
        self._sent: dict[int, dict[int, Flight]] = {}
        self._slow_time = 0.0

    @property
    def has_started(self) -> bool:
        return self._work is not None or self._sent_flights > 0

    def expect(self, holders: frozenset[int]) -> None:
        """Learn who computes. The deadline for the first flight runs from now."""
        self._others = holders - {self._site.index}
        self._slow_time = self._site.now + self._site.parameters.deadlines.slow

    def start(self, circuit: Circuit, holders: frozenset[int], share: Array) -> None:
        """Begin with this site's share of the sum. Call it after `expect`."""
        site, parameters = self._site, self._site.parameters
        degree = computing_degree(parameters.colluders, parameters.quorum)
        self._operations = _operations_by_flight(circuit)
        arguments = circuit, holders, site.index, degree, self._scheme, share, site.randomness
        self._begin_work(partial(Evaluator, *arguments))

    def abandon(self) -> None:
        """End the attempt, and forget all of it but any outputs."""
        self.is_over, self._evaluator, self._work = True, None, None
        self._received, self._sent = {}, {}

    def receive(self, sender: int, flight: Flight) -> None:
        number, evaluator = flight.number, self._evaluator
        if self.is_over or number <= self._taken_flights:
            return
        if self._others is not None and sender not in self._others:
            raise MessageError("the sender is not among the holders who compute")
        # A holder can go on to a flight only when it has this site's message in the one before.
        if number > self._sent_flights + 1:
            raise MessageError("the flight is not due yet")
        longest = evaluator.length(number, sender) if evaluator else SEED_BYTES
        if len(flight.body) > longest:
            raise MessageError("the flight's message is too long")
        self._received.setdefault(number, {}).setdefault(sender, flight.body)

    def resend(self, party: int) -> None:
        for flights in self._sent.values():
            if party in flights:
                self._site.send([party], flights[party])

    def advance(self) -> None:
        """Go through as many flights as the messages so far allow."""
        site = self._site
        while not self.is_over:
            if self._work:
                if not self._work.is_done:
                    return
                self._end_work(self._work)
            elif self._evaluator and not self._unheard:
                self._take_flight(self._evaluator)
            elif self._unheard & site.away or site.passed(self._slow_time):
                self.abandon()
            else:
                return

    def waiting(self) -> Wait:
        return Wait("the program's messages from", frozenset() if self._work else self._unheard)

    @property
    def _unheard(self) -> frozenset[int]:
        heard = self._received.get(self._taken_flights + 1, {})
        return (self._others or frozenset()).difference(heard)

    def _take_flight(self, evaluator: Evaluator) -> None:
        self._taken_flights += 1
        received = self._received[self._taken_flights]
        bodies = {holder: received[holder] for holder in self._others or ()}
        self._sent.pop(self._taken_flights - 1, None)  # every holder has answered that flight
        if self._taken_flights % _FLIGHTS_PER_PROGRESS == 0:
            self._site.effects.progress = True

        def take() -> Evaluator:
            evaluator.receive(bodies)
            return evaluator

        self._begin_work(take)

    def _begin_work(self, prepare: Callable[[], Evaluator]) -> None:
        self._work = _Work(prepare)
        number, sites = self._taken_flights, len(self._site.parameters.holders)
        operations = (self._operations[number] + self._operations[number + 1]) * sites
        # The estimate leaves out the set-up, which comes before the first flight.
        if number < SEED_FLIGHT or operations >= _LEAST_OFFLOADED:
            self._site.offload(self._work)
        else:
            self._work()

    def _end_work(self, work: _Work) -> None:
        site, evaluator, self._work = self._site, work.evaluator, None
        bodies = self._received.pop(self._taken_flights, {})
        if evaluator is None:
            self._refuse_malformed(bodies)
            self.abandon()
        elif evaluator.flight > evaluator.flights:
            self.outputs, self.is_over = evaluator.outputs, True
            self._evaluator, self._received = None, {}
        else:
            number = self._sent_flights = evaluator.flight
            self._evaluator, self._slow_time = evaluator, site.now + site.parameters.deadlines.slow
            self._sent[number] = {
                holder: Flight(*self._binding, number, body.data)
                for holder, body in work.outgoing.items()
            }
            for holder, flight in self._sent[number].items():
                site.send([holder], flight)

    def _refuse_malformed(self, bodies: dict[int, Body]) -> None:
        """Find out whose messages the evaluator has refused."""
        number, evaluator, word = self._taken_flights, self._evaluator, Field.WIDE.dtype.itemsize
        for sender in self._others or ():
            length = evaluator.length(number, sender) if evaluator else 0
            try:
                if number != SEED_FLIGHT or len(bodies[sender]) != length:
                    self._scheme.read(bodies[sender], length // word)
            except MessageError as error:
                self._site.effects.refusals.append((sender, str(error)))
