"""The oracle's side of programs, which follows programs.md and specification.md.

Elements are Python integers. NumPy only holds them, for its shapes and broadcasting.
"""

import json
import math
from fractions import Fraction
from hashlib import sha256
from itertools import islice
from types import SimpleNamespace

import numpy as np

from tests.specification import oracle
from tests.specification.oracle import WIDE as P
from tests.specification.oracle import (
    RejectedError,
    add,
    cut_up,
    expand,
    from_words,
    interpolate,
    joined,
    require,
    to_set,
    to_words,
    unhex,
)

OPERATIONS = "INPUT BITS RESHARE OPEN CONSTANT ADD SUBTRACT MULTIPLY MATMUL CUMSUM TAKE"
CODES = {name: code for code, name in enumerate(f"{OPERATIONS} CONCATENATE RESHAPE SHIFT".split())}


def circuit_digest(gates):
    fingerprints = b""
    for operation, *lists in gates:
        words = [CODES[operation], *joined([len(each), *each] for each in lists)]
        fingerprints += sha256(to_words(words, P)).digest()
    return sha256(to_words([P], P) + fingerprints).digest()


def flights_of(gates):
    flights = []
    for operation, operands, _, _ in gates:
        latest = max((flights[operand] for operand in operands), default=0)
        exchanged = {"INPUT": 2, "BITS": 4, "RESHARE": latest + 1, "OPEN": latest + 1}
        flights.append(exchanged.get(operation, latest))
    return flights


def local_value(operation, operands, table):
    match operation, *operands:
        case ["CONSTANT"]:
            return np.array(table, object)
        case "ADD", a, b:
            return a + b
        case "SUBTRACT", a, b:
            return a - b
        case "MULTIPLY", a, b:
            return a * b
        case "MATMUL", a, b:
            return a @ b
        case "CUMSUM", a:
            return np.cumsum(a, axis=0)
        case "TAKE", a:
            return a[table]
        case "CONCATENATE", *parts:
            return np.concatenate(parts)
        case "RESHAPE", a:
            return a
        case "SHIFT", c:
            return np.array([(c >> places) & table[-1] for places in table[:-1]], object)
    raise ValueError(f"programs.md has no {operation} of {len(operands)} operands")


def take(stream, count):
    return list(islice(stream, count))


class Holders:
    """All holders who compute, in step. A shared vector maps each of their sites to its shares.

    `sent` maps (flight, sender, recipient) to a body. Each method adds its section to the bodies
    of the present flight. A stream is read once here, for both of its ends.
    """

    def __init__(self, given, seeds):
        self.given, self.sites = given, sorted(seeds)
        scheme = SimpleNamespace(**oracle.parameters(given))
        self.threshold = scheme.threshold
        self.degree = min(scheme.colluders, (given["sites"] - scheme.dropouts - 1) // 2)
        require(len(self.sites) >= max(2 * self.degree + 1, self.threshold))
        self.sent, self.flight, self.outputs = {}, 0, {}
        self.opened, self.secret_bits = [], []  # for checking the masked openings
        self.begin_flight()
        self.kept, self.streams = {}, {}
        for position, site in enumerate(self.sites):
            own, *others = map(unhex, seeds[site])
            self.kept[site], self.streams[site] = expand(own, P), {}
            followers = (2 * self.sites)[position + 1 : position + 1 + self.degree]
            for follower, seed in zip(followers, others, strict=True):
                self.sent[1, site, follower] = seed
                self.streams[site][follower] = expand(seed, P)

    def begin_flight(self):
        self.flight += 1
        self.sent |= {(self.flight, i, j): b"" for i in self.sites for j in self.sites if i != j}

    def send(self, sender, recipient, elements):
        if sender != recipient:
            self.sent[self.flight, sender, recipient] += to_words(elements, P)

    def deal(self, vectors, count):
        """The first `count` holders share their vectors. Returns each holder's rows, by dealer."""
        dealt = {site: {} for site in self.sites}
        for dealer in self.sites[:count]:
            vector, streams = vectors[dealer], self.streams[dealer]
            points = {-1: vector} | {i + 1: take(s, len(vector)) for i, s in streams.items()}
            for site in self.sites:
                dealt[site][dealer] = interpolate(points, site + 1, P)
                if site not in streams:
                    self.send(dealer, site, dealt[site][dealer])
        return dealt

    def reshare_input(self, shares, size):
        dealt = self.deal(shares, self.threshold)
        return {i: joined(oracle.open_rows(self.given, P, dealt[i]))[:size] for i in self.sites}

    def reshare(self, vectors):
        return {i: at(rows, -1) for i, rows in self.deal(vectors, 2 * self.degree + 1).items()}

    def random_values(self, m):
        rows = len(self.sites) - self.degree
        vectors = {site: take(stream, -(-m // rows)) for site, stream in self.kept.items()}
        dealt = self.deal(vectors, len(self.sites))
        return {i: joined(at(dealt[i], -1 - k) for k in range(rows))[:m] for i in self.sites}

    def terms(self, vectors):
        parts = {}
        for site, vector in vectors.items():
            alone = {i: vector if i == site else [0] * len(vector) for i in self.sites}
            parts[site] = [at(alone, -1)]
        for leader, streams in self.streams.items():
            for follower, stream in streams.items():
                elements = take(stream, len(vectors[leader]))
                parts[leader].append(elements)
                parts[follower].append([-element for element in elements])
        return {site: add(own, P) for site, own in parts.items()}

    def open(self, vectors):
        terms = self.terms(vectors)
        for sender in self.sites:
            for recipient in self.sites:
                self.send(sender, recipient, terms[sender])
        secrets = add(terms.values(), P)
        self.opened += secrets
        return dict.fromkeys(self.sites, secrets)

    def squares(self, values):
        """Returns the slice of the squares that each holder learns."""
        terms = self.terms({site: [a * a for a in own] for site, own in values.items()})
        m, n, slices = len(values[self.sites[0]]), len(self.sites), {}
        for j, recipient in enumerate(self.sites):
            pieces = {site: own[m * j // n : m * (j + 1) // n] for site, own in terms.items()}
            for sender, piece in pieces.items():
                self.send(sender, recipient, piece)
            slices[recipient] = add(pieces.values(), P)
        return slices

    def bits(self, values, squares):
        roots = []
        for sender in self.sites:
            own = [pow(square, (P - 3) // 4, P) for square in squares[sender]]
            roots += own
            for recipient in self.sites:
                self.send(sender, recipient, own)
        half = pow(2, -1, P)
        return {
            site: [(u * a + 1) * half % P if u else 0 for u, a in zip(roots, own, strict=True)]
            for site, own in values.items()
        }


def at(rows, x):
    """Interpolates at x from the points of the sites that `rows` has."""
    return interpolate({site + 1: row for site, row in rows.items()}, x, P)


def evaluate(given, shares, seeds):
    """Returns the holders after the last flight."""
    gates, holders = given["gates"], Holders(given, seeds)
    flights, sizes = flights_of(gates), [math.prod(shape) for _, _, shape, _ in gates]
    values = {site: {} for site in holders.sites}

    def due(operation):
        return [g for g, gate in enumerate(gates) if (gate[0], flights[g]) == (operation, flight)]

    def store(site, g, value):
        values[site][g] = np.array(np.array(value, object) % P, object).reshape(gates[g][2])

    def store_joined(chosen, vectors):
        for site, vector in vectors.items():
            for g, part in zip(chosen, cut_up(vector, [sizes[g] for g in chosen]), strict=True):
                store(site, g, part)

    def operands(chosen):
        return {i: joined(own[gates[g][1][0]].flat for g in chosen) for i, own in values.items()}

    m = sum(size for gate, size in zip(gates, sizes, strict=True) if gate[0] == "BITS")
    for flight in range(flights[-1] + 1):
        if flight >= 2:
            holders.begin_flight()
        if flight == 2:
            store_joined([0], holders.reshare_input(shares, sizes[0]))
            random = holders.random_values(m)
        if flight == 3:
            squares = holders.squares(random)
        if flight == 4:
            bits = holders.bits(random, squares)
            store_joined(due("BITS"), bits)
            holders.secret_bits = at(bits, -1)
        if flight >= 3:
            store_joined(due("RESHARE"), holders.reshare(operands(due("RESHARE"))))
            store_joined(due("OPEN"), holders.open(operands(due("OPEN"))))
        for g, (operation, inputs, _, table) in enumerate(gates):
            if flights[g] == flight and CODES[operation] >= CODES["CONSTANT"]:
                for site, own in values.items():
                    store(site, g, local_value(operation, [own[i] for i in inputs], table))
    holders.outputs = {site: list(own[len(gates) - 1].flat) for site, own in values.items()}
    return holders


def digits(x, bits, k):
    """What the page derives from the masked opening of x, for a cut after k places."""
    r = sum(bit << i for i, bit in enumerate(bits))
    c = (x + 2**59 + r) % P
    w = bits[60] * (1 - (c >> 60))
    truncated = (c >> k) - (r >> k) + 2 ** (61 - k) * w - 2 ** (59 - k)
    borrow = w
    for i, bit in enumerate(bits[:k]):
        digit = c >> i & 1
        borrow = bit * (1 - digit) + (1 - (bit ^ digit)) * borrow
    return SimpleNamespace(opened=c, truncated=truncated, floor=truncated - borrow)


def open_outputs(holders):
    first = {site: holders.outputs[site] for site in holders.sites[: holders.degree + 1]}
    require(all(at(first, i + 1) == own for i, own in holders.outputs.items()), "stopped")
    return at(first, -1)


def by_site(mapping):
    return {int(site): value for site, value in mapping.items()}


def play(given):
    return evaluate(given, by_site(given["shares"]), by_site(given["seeds"]))


def flights(given):
    holders = play(given)
    if "instead" in given:
        flight, sender, recipient, text = given["instead"]
        require(len(unhex(text)) == len(holders.sent[flight, sender, recipient]))
        require(flight == 1 or all(word < P for word in from_words(unhex(text), P)))
        return "accepted"
    return {
        "circuit": circuit_digest(given["gates"]).hex(),
        "messages": [[*key, body.hex()] for key, body in sorted(holders.sent.items())],
        "shares": {str(site): own for site, own in holders.outputs.items()},
        "outputs": open_outputs(holders),
    }


def whole_round(given):
    transcript, coordinator = oracle.Transcript(given), given["sites"]
    task, sums = transcript.task, oracle.agree(given, transcript)
    holders = evaluate(given, sums, {i: given["parties"][i]["flight_seeds"] for i in sums})
    for (flight, sender, recipient), body in holders.sent.items():
        transcript.send(sender, [recipient], "Flight", [*task.binding, flight], body)
    ready = to_set(holders.sites)
    transcript.send(coordinator, transcript.sites, "OutputProposal", [task.run, 0, ready])
    for site in holders.sites:
        transcript.send(site, [coordinator], "OutputReport", [task.run, 0, ready, True])
        transcript.send(site, transcript.sites, "OutputVote", [*task.binding, ready])
    outputs = open_outputs(holders)
    transcript.send_opening(holders.outputs, [outputs])
    return transcript.ending_with(outputs)


def forms(given):
    elements = []
    for (_, kind, _, low, high, scale), values in zip(given["inputs"], given["value"], strict=True):
        require(all(low <= value <= high for value in values))
        elements += [round(Fraction(x) * 2**scale if kind == "f" else x) % P for x in values]
    mantissas = (element - P if element > P // 2 else element for element in given["outputs"])

    def read(form):
        if isinstance(form, list):
            return [read(item) for item in form]
        if not isinstance(form.get("kind"), str):
            return {name: read(item) for name, item in form.items()}
        own = take(mantissas, math.prod(form["shape"]))
        require(all(form["low"] <= each <= form["high"] for each in own), "stopped")
        if form["kind"] == "f":
            return [float(each) * 2.0 ** -form["scale"] / 10 ** form["decimals"] for each in own]
        return [bool(each) if form["kind"] == "b" else each for each in own]

    if given["failures"]:
        failed = next(mantissas)
        require(0 <= failed <= len(given["failures"]), "stopped")
        require(failed == 0)
    text = json.dumps([given["inputs"], given["result"], given["failures"]])
    digest = sha256(circuit_digest(given["gates"]) + text.encode()).hexdigest()
    return {"program": digest, "elements": elements, "result": read(given["result"])}


def answer(given):
    try:
        return {"forms": forms, "flights": flights, "round": whole_round}[given["of"]](given)
    except RejectedError as error:
        return str(error)
