"""The evaluator's messages, against protocols/programs.md worked through in Python integers."""

import hashlib
import itertools
import math
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from mpcfed.arithmetic.field import Field
from mpcfed.compute import Evaluator, masks
from mpcfed.compute.wires import Builder
from mpcfed.sharing.shamir import Shamir
from tests.compute.driver import fly

P = 2**61 - 1
SITES, DEGREE, PACKING, PLACES = [0, 1, 3, 4, 5], 2, 2, 4
N, POINTS = len(SITES), [site + 1 for site in SITES]
RING = range(N)


def seed(position, step):
    return bytes([position, step]) * 16


def stream(key):
    cipher = Cipher(algorithms.AES(key), modes.CTR((2).to_bytes(16, "big"))).encryptor()
    words = (int.from_bytes(cipher.update(bytes(8)), "little") & P for _ in itertools.count())
    return (word for word in words if word < P)


def at(z, points, values):
    def weight(x):
        return math.prod((z - y) * pow(x - y, -1, P) for y in points if y != x)

    return sum(weight(x) * value for x, value in zip(points, values, strict=False)) % P


class ByTheBook:
    def __init__(self):
        self.streams = [[stream(seed(i, step)) for step in range(DEGREE + 1)] for i in RING]
        self.flights = [{(i, (i + s) % N): seed(i, s) for i in RING for s in range(1, DEGREE + 1)}]

    def post(self, i, j, elements):
        if i != j:
            body = b"".join(element.to_bytes(8, "little") for element in elements)
            self.flights[-1][i, j] = self.flights[-1].get((i, j), b"") + body

    def reshare(self, vectors, targets):
        """The weights interpolate from the dealers' points to the targets."""
        dealt = []
        for i, vector in enumerate(vectors):
            followers = [(i + step) % N for step in range(1, DEGREE + 1)]
            fixed = [-1] + [POINTS[j] for j in followers]
            columns = [[value, *map(next, self.streams[i][1:])] for value in vector]
            dealt.append([[at(POINTS[j], fixed, column) for column in columns] for j in RING])
            for j in set(RING) - set(followers):
                self.post(i, j, dealt[i][j])
        points, size = POINTS[: len(vectors)], len(vectors[0])
        return [
            [at(z, points, [each[j][k] for each in dealt]) for z in targets for k in range(size)]
            for j in RING
        ]

    def terms(self, shares):
        weights = [at(-1, POINTS, [i == j for j in RING]) for i in RING]
        terms = [[weights[i] * share for share in shares[i]] for i in RING]
        for i, step, k in itertools.product(RING, range(1, DEGREE + 1), range(len(shares[0]))):
            element = next(self.streams[i][step])
            terms[i][k] += element
            terms[(i + step) % N][k] -= element
        return [[term % P for term in each] for each in terms]

    def play(self, shares):
        self.flights.append({})
        inputs = self.reshare([[share] for share in shares[: DEGREE + PACKING]], [-1, -2])
        own = [list(itertools.islice(self.streams[i][0], -(-61 // (N - DEGREE)))) for i in RING]
        randoms = [each[:61] for each in self.reshare(own, range(-1, -1 - N + DEGREE, -1))]

        self.flights.append({})
        terms = self.terms([[a * a for a in each] for each in randoms])
        parts = [slice(61 * j // N, 61 * (j + 1) // N) for j in RING]
        for i, j in itertools.product(RING, RING):
            self.post(i, j, terms[i][parts[j]])
        products = self.reshare([[x * y % P] for x, y in inputs], [-1])

        self.flights.append({})
        roots = [pow(sum(column), (P - 3) // 4, P) for column in zip(*terms, strict=True)]
        for i, j in itertools.product(RING, RING):
            self.post(i, j, roots[parts[i]])
        bits = [
            [(a * root + (root != 0)) * pow(2, -1, P) for a, root in zip(each, roots, strict=True)]
            for each in randoms
        ]

        def mask(j, lowest):
            return sum(bit << k for k, bit in enumerate(bits[j][lowest:]))

        self.flights.append({})
        terms = self.terms([[products[j][0] + 2**59 + mask(j, 0)] for j in RING])
        for i, j in itertools.product(RING, RING):
            self.post(i, j, terms[i])
        c = sum(term for (term,) in terms) % P

        self.flights.append({})
        wrapped = [bits[j][60] * (1 - (c >> 60)) << (61 - PLACES) for j in RING]
        results = [(c >> PLACES) - mask(j, PLACES) + wrapped[j] - 2 ** (59 - PLACES) for j in RING]
        return self.reshare([[result % P] for result in results], [-1])


def test_every_message_is_as_specified():
    builder, scheme = Builder(Field.WIDE, 2), Shamir(Field.WIDE, 6, DEGREE, packing=PACKING)
    product = (builder.input.take(0) * builder.input.take(1)).reshare()
    circuit = builder.finish(masks.truncate(product, PLACES))
    shares = [at(x, [-1, -2, 1, 2], [40, -25, 7, 8]) for x in POINTS]

    def evaluator(i):
        seeds, share = (seed(i, step) for step in itertools.count()), np.uint64([shares[i]])
        return Evaluator(circuit, SITES, SITES[i], DEGREE, scheme, share, lambda _: next(seeds))

    holders, book = {SITES[i]: evaluator(i) for i in RING}, ByTheBook()
    outputs, transcript = book.play(shares), hashlib.sha256()
    for expected in book.flights:
        sent = fly(holders)
        for i, j in itertools.permutations(RING, 2):
            assert bytes(sent[SITES[i]][SITES[j]]) == expected.get((i, j), b"")
            transcript.update(sent[SITES[i]][SITES[j]])
    assert [holder.outputs.tolist() for holder in holders.values()] == outputs
    result = at(-1, POINTS, [share for (share,) in outputs]) - P
    text = (Path(__file__).parents[2] / "protocols/programs.md").read_text()
    assert f"opens to {result}." in text
    assert transcript.hexdigest() in text
