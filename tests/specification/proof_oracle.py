"""A second implementation of protocols/proof.md, in plain integers."""

import math
from functools import cache
from hashlib import sha256
from itertools import combinations, count, islice
from types import SimpleNamespace

from blake3 import blake3
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tests.specification.oracle import WIDE, expand, interpolate, to_words

inverse = cache(lambda element: pow(element, -1, WIDE))


def over(numerator, denominator):
    return numerator * inverse(denominator)


def sizes(given):
    c = SimpleNamespace(**given)
    c.context, c.k, c.threshold = bytes.fromhex(c.context), c.packing, c.packing + c.colluders
    columns = math.ceil(c.size / c.k)
    c.d = min(256, math.floor(math.sqrt(columns / 4)) + 1)
    c.w = math.ceil(columns / c.d)
    c.b = max(e for e in range(40) if 105 * c.k * 4**e <= WIDE) + 1
    c.reach = 2 ** (c.b - 1)
    sets = sum(math.comb(len(c.holders), n) for n in range(c.threshold, len(c.holders) + 1))
    c.projections = next(n for n in count(15, 16) if sets * 2**101 <= 2**n)
    for r in count(1):
        c.nodes = max(c.d, c.b) + r
        if sets * math.comb(2 * c.nodes - 1, r) * 2**101 <= math.comb(WIDE - c.nodes, r):
            break
    c.m, c.queries = c.projections + 4, r
    c.shapes = {
        "wire_masks": (r, c.w),
        "squares": (1, c.d + r),
        "cross_terms": (1, c.d + r),
        "slack": (1, 2),
        "total_masks": (1, r),
        "high_digits": (c.b - 1, c.m),
        "digit_masks": (r, c.m),
        "mask_squares": (r, c.m),
        "digit_cross_terms": (c.b + r, c.m),
    }
    return c


def digest(purpose, numbers, data):
    numbers = b"".join(number.to_bytes(8, "little") for number in numbers)
    return blake3(numbers + data, derive_key_context=f"mpcfed norm proof 1: {purpose}").digest()


def bound_digest(c, purpose, numbers, data):
    claim = [WIDE, c.colluders, c.k, len(c.holders), *c.holders, c.size, c.bound, c.dealer]
    return digest(purpose, numbers, digest("claim", claim, c.context) + data)


def share(c, rows, draws):
    """Returns each holder's share as elements, and as it is sent."""
    place = c.holders.index(c.dealer) if c.dealer in c.holders else c.dealer
    seeded = [c.holders[(place + 1 + i) % len(c.holders)] for i in range(c.colluders)]
    seeds = {holder: next(draws) for holder in seeded}
    known = {-1 - k: row for k, row in enumerate(rows)}
    known |= {h + 1: [*islice(expand(seed, WIDE), len(rows[0]))] for h, seed in seeds.items()}
    shares = {h: interpolate(known, h + 1, WIDE) for h in c.holders}
    return shares, {h: seeds.get(h) or to_words(shares[h], WIDE) for h in c.holders}


def subsets_of(c, seed):
    stream = Cipher(algorithms.AES(seed), modes.CTR((2).to_bytes(16, "big"))).encryptor()
    subsets = [[] for _ in range(c.projections + 1)]
    for start in range(0, c.d * c.w, 8192):
        block = range(start, min(start + 8192, c.d * c.w))
        for group in range(len(subsets) // 8):
            chosen = [*zip(block, stream.update(bytes(len(block))), strict=True)]
            for e in range(8):
                subsets[8 * group + e] += [column for column, byte in chosen if byte & 2**e]
    return subsets


def numbers_of(c, subsets, row, slack):
    first, *sums = [sum(row[column] for column in subset) for subset in subsets]
    numbers = [each - first + c.reach for each in sums] + [*slack, row[-1], 1 - row[-1]]
    return [number % WIDE for number in numbers]


def parts_of(c, elements):
    elements = iter(elements)
    return {name: [[*islice(elements, w)] for _ in range(h)] for name, (h, w) in c.shapes.items()}


def columns_of(rows):
    return [list(column) for column in zip(*rows, strict=True)]


def update_wires(c, row, parts):
    return columns_of([row[j * c.w : (j + 1) * c.w] for j in range(c.d)] + parts["wire_masks"])


def cross_terms(wire):
    nodes = [(j, v) for j, v in enumerate(wire) if v]
    sums = {j: sum(u * inverse(j - i) for i, u in nodes if i != j) for j, _ in nodes}
    return [2 * v * sums.get(j, 0) for j, v in enumerate(wire)]


def proof_of(c, rows, slack, subsets, masks):
    proof = []
    for k, (row, parts) in enumerate(zip(rows, masks, strict=True)):
        wires = update_wires(c, row, parts)
        parts["squares"] = [[sum(v * v for v in node) for node in columns_of(wires)]]
        parts["cross_terms"] = [[*map(sum, columns_of(map(cross_terms, wires)))]]
        own = 0 if k else slack
        parts["slack"] = [[own, 0] if own < 0 else [own % (2 * c.reach), own // (2 * c.reach)]]
        if k == 0:
            others = [other["total_masks"][0] for other in masks[1:]]
            parts["total_masks"] = [[-sum(each[a] for each in others) for a in range(c.queries)]]
        numbers = numbers_of(c, subsets, row, parts["slack"][0])
        digits = [[number >> place & 1 for number in numbers] for place in range(c.b)]
        parts["high_digits"] = digits[1:]
        parts["mask_squares"] = [[v * v for v in each] for each in parts["digit_masks"]]
        wires = columns_of(digits + parts["digit_masks"])
        parts["digit_cross_terms"] = columns_of(map(cross_terms, wires))
        proof.append([v % WIDE for part in parts.values() for each in part for v in each])
    return proof


def at(r, wire):
    return sum(over(v, r - j) for j, v in enumerate(wire))


def claimed(r, squares, cross):
    return at(r, [over(s, r - j) for j, s in enumerate(squares)]) + at(r, cross)


def check_share(c, points, subsets, row, parts):
    (squares,), (cross,), (slack,) = parts["squares"], parts["cross_terms"], parts["slack"]
    numbers = zip(numbers_of(c, subsets, row, slack), columns_of(parts["high_digits"]), strict=True)
    digits = [[n - sum(v << i for i, v in enumerate(high, 1)), *high] for n, high in numbers]
    names = "digit_masks", "mask_squares", "digit_cross_terms"
    wires = [*zip(digits, *(columns_of(parts[name]) for name in names), strict=True)]
    answers = []
    for r, mask in zip(points, parts["total_masks"][0], strict=True):
        answers += [at(r, wire) for wire in update_wires(c, row, parts)]
        answers += [claimed(r, squares, cross)]
        answers += [r * (sum(squares[: c.d]) + slack[0] + 2 * c.reach * slack[1]) + mask]
        answers += [at(r, own + masks) for own, masks, _, _ in wires]
        answers += [claimed(r, own + squared, terms) for own, _, squared, terms in wires]
    return [answer % WIDE for answer in answers]


def verdict(c, points, checks):
    def basis(holders):
        return {h + 1: checks[h] for h in holders[: c.threshold]}

    def agree(holders):
        return all(interpolate(basis(holders), h + 1, WIDE) == checks[h] for h in holders)

    if not agree(c.named):
        for e in range(1, min(c.liars, len(c.named) - c.threshold - c.liars) + 1):
            for without in combinations(c.named, e):
                if agree([h for h in c.named if h not in without]):
                    return "inconsistent", {c.dealer, *without}
        return "inconsistent", {c.dealer, *c.named}
    rows = [iter(interpolate(basis(c.named), -1 - k, WIDE)) for k in range(c.k)]
    zeros = []
    for r in points:
        total = -r * c.bound**2
        for row in rows:
            zeros.append(sum(f * f for f in islice(row, c.w)) - next(row))
            total += next(row)
            zeros += [f * f - next(row) for f in [*islice(row, c.m)]]
        zeros.append(total)
    return ("failed", {c.dealer}) if any(each % WIDE for each in zeros) else ("passed", set())


def deal(given):
    """Returns all that the dealer makes, and what the holders derive from it."""
    c, draws = sizes(given), (sha256(bytes([i])).digest() for i in count())
    values, bit, width = [c.values[i % len(c.values)] for i in range(c.size)], c.bit, c.d * c.w
    slack = c.bound**2 - sum(v * v for v in values)
    if given.get("cheats"):
        slack = c.bound**2 - sum(v * v for v in values) % WIDE
    elif slack < 0:
        values, bit, slack = [], 0, 0
    values = [v % WIDE for v in values] + [0] * (c.k * width - len(values))
    rows = [[*values[k * width : (k + 1) * width], 0 if k else bit] for k in range(c.k)]
    random = expand(next(draws), WIDE)
    masks = [parts_of(c, random) for _ in rows]

    shares, sent = share(c, rows, draws)
    blinds = {h: next(draws) for h in c.holders}
    first = b"".join(
        bound_digest(c, "share of the update", [h], blinds[h] + sent[h]) for h in c.holders
    )
    subsets = subsets_of(c, bound_digest(c, "projections", [], first))
    proof_shares, proofs = share(c, proof_of(c, rows, slack, subsets, masks), draws)
    proofs = {h: blinds[h] + proofs[h] for h in c.holders}
    second = [bound_digest(c, "share of the proof", [h], proofs[h]) for h in c.holders]
    public = first + b"".join(second)
    tag = bound_digest(c, "tag", [], public)
    words = (int.from_bytes(digest("query point", [a], tag)[:8], "little") for a in range(99))
    points = [*dict.fromkeys(r for word in words if c.nodes <= (r := word % 2**61) < WIDE)]
    points = points[: c.queries]
    checks = {
        h: check_share(c, points, subsets, shares[h], parts_of(c, proof_shares[h])) for h in c.named
    }
    made = {"shares": shares, "sent": sent, "proofs": proofs, "second": second, "public": public}
    return SimpleNamespace(c=c, tag=tag, points=points, checks=checks, **made)


def answer(given):
    dealt = deal(given)
    c, tag, points, checks = dealt.c, dealt.tag, dealt.points, dealt.checks
    sent, proofs, second = dealt.sent, dealt.proofs, dealt.second
    if (h := given.get("false_blind")) is not None:
        arrived = bytes([proofs[h][0] ^ 255]) + proofs[h][1:]
        if bound_digest(c, "share of the proof", [h], arrived) != second[c.holders.index(h)]:
            return "refused"
    for h in given.get("false_checks", []):
        checks[h][0] = (checks[h][0] + 1) % WIDE
    outcome, suspects = verdict(c, points, checks)
    as_words = {h: to_words(each, WIDE) for h, each in checks.items()}
    hashed = {
        name: {str(h): sha256(data).hexdigest() for h, data in by_holder.items()}
        for name, by_holder in {"shares": sent, "proofs": proofs, "checks": as_words}.items()
    }
    said = {"outcome": outcome, "suspects": sorted(suspects)}
    return {"tag": tag.hex(), "points": points} | hashed | said
