"""A second implementation of the protocol, written from the specification alone.

It uses plain integers and floats, and puts being obviously right before being fast.
"""

import math
import struct
from fractions import Fraction
from hashlib import sha256
from itertools import accumulate, islice, product
from types import SimpleNamespace

import msgpack
from blake3 import blake3
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from sympy import prevprime

NARROW, WIDE = 2**31 - 1, 2**61 - 1
FORMATS = {"bool": "?", "float16": "e", "float32": "f", "float64": "d"}
FORMATS |= {"int8": "b", "int16": "h", "int32": "i", "int64": "q"}
FORMATS |= {"uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q"}
BINDING = [bytes, int, bytes]
FIELDS = {
    "Hello": [bytes, float, bytes, int, int],
    "Leave": [int],
    "Task": [*BINDING, str, int, bool, bytes, int, bool],
    "Deal": [*BINDING, bytes, bytes, bool],
    "SitOut": [*BINDING, bool],
    "Report": [bytes, int, bytes, int, int],
    "Proposal": [bytes, int, bytes, bytes, bool],
    "Vote": [*BINDING, bytes, bytes, bool, bytes],
    "Piece": [*BINDING, int],
    "Want": [*BINDING, bytes],
    "ProgramTask": [*BINDING, str, int, bool, bytes, int, bool, bytes, int],
    "Flight": [*BINDING, int],
    "OutputReport": [bytes, int, bytes, bool],
    "OutputProposal": [bytes, int, bytes],
    "OutputVote": [*BINDING, bytes],
    "Roll": [],
    "ResultVote": [*BINDING, bytes, bytes, bool, bool, bytes, bytes],
    "CheckedTask": [*BINDING, str, int, bool, bytes, int, bool],
    "Check": BINDING,
    "CheckReport": [bytes, int, bytes, bool, bytes],
    "CheckProposal": [bytes, int, bytes, bytes],
    "CheckVote": [*BINDING, bytes, bytes],
    "CheckedResultVote": [*BINDING, bytes, bytes, bool, bool, bytes, bytes, bytes],
    "Alarm": [*BINDING, bytes],
} | dict.fromkeys(["Slice", "Fetch", "Done", "Snapshot", "Vouch"], BINDING)
WITH_BODY = {"Hello", "Task", "Deal", "Piece", "Slice", "Snapshot", "ProgramTask", "Flight"}
WITH_BODY |= {"Roll", "ResultVote", "CheckedTask", "Check", "CheckedResultVote"}
TRAILER = "flags rank direction session echo number ack attempt failed_attempt size head_size"
CHUNK_LIMIT, HEAD_LIMIT, BODY_LIMIT, TRAILER_SIZE = 524_288, 1024, 900_000_000, 65
pack, unhex = msgpack.packb, bytes.fromhex


class RejectedError(Exception):
    """Carries the verdict on a bad input: "refused" or "stopped"."""


def require(condition, verdict="refused"):
    if not condition:
        raise RejectedError(verdict)


def holders_of(given):
    return given.get("holders", range(given["sites"]))


def dealers_bounds(given, colluders):
    """What protocols/holders.md adds to the parameters."""
    n, holders = given["with_data"], given["holders"]
    require(given["protocol"] == "shamir" and 3 <= n <= 1000 and len(holders) <= 100)
    require(set(range(n, given["sites"])) <= set(holders))
    c = min(max(1, (n - 1) // 3, min(colluders, sum(i < n for i in holders))), n - 2)
    return {"corrupt_dealers": c, "least": max(math.ceil(Fraction(4 * n, 5)), c + 2)}


def parameters(given):
    sites, protocol = len(holders_of(given)), given["protocol"]
    additive = protocol.startswith("additive")
    colluders, dropouts = given["colluders"], given["dropouts"]
    if colluders is None:
        colluders = sites - 2 if additive else max(1, (sites - 1) // 3)
    if dropouts is None:
        dropouts = 0 if additive else 1 if sites == 4 else sites // 5
    quorum = sites - dropouts
    require(3 <= sites <= 1000 and colluders >= 1 and dropouts >= 0)
    require(quorum > colluders + dropouts and quorum >= colluders + 2)
    require(not additive or dropouts == 0)
    liars = given.get("liars", 0)
    require(0 <= liars <= colluders and (protocol == "shamir" or not liars))
    packing = quorum - colluders - liars if protocol == "shamir" else 1
    require(packing >= 1)
    threshold = sites if additive else colluders + packing
    sizes = {"packing": packing, "threshold": threshold}
    sizes |= dealers_bounds(given, colluders) if "holders" in given else {}
    return {"colluders": colluders, "dropouts": dropouts, **sizes}


def word_size(prime):
    return 4 if prime < 2**31 else 8


def nth_prime(first, j):
    return prevprime(nth_prime(first, j - 1)) if j else first


def to_words(elements, prime):
    return b"".join(element.to_bytes(word_size(prime), "little") for element in elements)


def from_words(data, prime):
    size = word_size(prime)
    return [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]


def expand(seed, prime):
    stream = Cipher(algorithms.AES(seed), modes.CTR((2).to_bytes(16, "big"))).encryptor()
    while True:
        words = from_words(stream.update(bytes(4096)), prime)
        low = [word % 2 ** prime.bit_length() for word in words]
        yield from (word for word in low if word < prime)


def interpolate(points, x, prime):
    """Lagrange's formula at x, column by column, for a mapping of points to rows."""
    terms = []
    for point, row in points.items():
        others = [other for other in points if other != point]
        basis = math.prod((x - other) * pow(point - other, -1, prime) for other in others)
        terms.append([basis * value for value in row])
    return add(terms, prime)


def add(vectors, prime):
    return [sum(column) % prime for column in zip(*vectors, strict=True)]


def share(given, prime, dealer, secrets, seeds):
    """Returns all shares, and by site the seeds of those that are random or all zeros."""
    scheme, sites = SimpleNamespace(**parameters(given)), given["sites"]
    require(all(0 <= secret < prime for secret in secrets))
    columns = -(-len(secrets) // scheme.packing)
    additive = given["protocol"].startswith("additive")
    holders = holders_of(given)
    place = holders.index(dealer) if dealer in holders else dealer
    after = [holders[(place + step) % len(holders)] for step in range(1, len(holders))]
    chosen = after if additive else after[: scheme.colluders]
    givers = {i: min(i, dealer) if (i + dealer) % 2 else max(i, dealer) for i in chosen}
    empty = [i for i in chosen if given["protocol"] == "additive" and givers[i] != dealer]
    seeds = {i: b"" if i in empty else unhex(seeds[str(i)]) for i in chosen}
    random = {i: list(islice(expand(seeds[i], prime), columns)) for i in chosen if i not in empty}
    random |= {i: [0] * columns for i in empty}
    if additive:
        own = add([secrets, *([-value for value in row] for row in random.values())], prime)
        return [random.get(i, own) for i in range(sites)], seeds
    padded = secrets + [0] * (scheme.packing * columns - len(secrets))
    points = {-1 - k: padded[k * columns : (k + 1) * columns] for k in range(scheme.packing)}
    points |= {i + 1: row for i, row in random.items()}
    return [interpolate(points, i + 1, prime) for i in range(sites)], seeds


def open_rows(given, prime, shares):
    scheme = SimpleNamespace(**parameters(given))
    require(all(0 <= value < prime for row in shares.values() for value in row))
    require(len(shares) >= scheme.threshold)
    if given["protocol"].startswith("additive"):
        return [add(shares.values(), prime)]
    points = {i + 1: shares[i] for i in sorted(shares)[: scheme.threshold]}
    require(all(interpolate(points, i + 1, prime) == shares[i] for i in shares), "stopped")
    return [interpolate(points, -1 - k, prime) for k in range(scheme.packing)]


def cast(value, dtype):
    """Rounds a real to its dtype, and refuses any value that the dtype cannot hold."""
    require(dtype != "bool" or value in (0, 1))
    try:
        return struct.unpack("<" + FORMATS[dtype], struct.pack("<" + FORMATS[dtype], value))[0]
    except OverflowError, struct.error:
        raise RejectedError("refused") from None


def values(given):
    weights, dealers, average = given["weights"], given["dealers"], given["kind"] == "average"
    members = {int(site): arrays for site, arrays in given["members"].items()}
    count, wide, factors = len(dealers), True, [1] * len(weights)
    require(len(members) >= (given["least"] if average else len(weights)))
    if average:
        light = [0, *accumulate(sorted(weights[i] for i in dealers))]
        worst = max(j / 2 * light[count] / light[j] for j in range(given["least"], count + 1))
        precision = max(27, math.ceil(math.log2(worst / 5e-7)))
        wide = given["wide"] or precision > 27
        exact = [Fraction(weight) for weight in weights]
        whole = [int(part * math.lcm(*(each.denominator for each in exact))) for part in exact]
        factors = [part // math.gcd(*whole) for part in whole]
    prime = WIDE if wide else NARROW
    dealt, present = (math.fsum(weights[i] for i in sites) for sites in (dealers, members))

    def residues(integer, bits):
        primes = [prime]
        while math.prod(primes) <= 2 * count * 2**bits:
            primes.append(prevprime(primes[-1]))
        return [integer % each for each in primes]

    def encode(value, dtype, site):
        if not dtype.startswith("float"):
            bits = 1 if dtype == "bool" else 8 * struct.calcsize("<" + FORMATS[dtype])
            bits += max(factors).bit_length() if average else 0
            return residues(value * factors[site], bits)
        value = float(value)  # NaN fails either comparison below, as infinity does
        if not average:
            require(abs(value) < 2.0**150)
            return residues(int(value * 2.0**150), 300)
        require(abs(value) <= (prime // 2 - count / 2) * (1 - 2.0**-48) / 2.0**precision)
        return [round(value * (2.0**precision * (weights[site] / dealt))) % prime]

    def decode(sums, dtype):
        primes = [nth_prime(prime, j) for j in range(len(sums))]
        m = math.prod(primes)
        total = (
            sum(s * (m // p) * pow(m // p, -1, p) for s, p in zip(sums, primes, strict=True)) % m
        )
        total -= m if total > m // 2 else 0
        if not dtype.startswith("float"):
            return round(Fraction(total, sum(factors[i] for i in members))) if average else total
        return total * (1 / (2.0**precision * (present / dealt))) if average else total / 2**150

    sections, result = {site: {} for site in members}, {}
    for name, array in sorted(members[min(members)].items()):
        dtype = array["dtype"]
        coded = {i: [encode(x, dtype, i) for x in members[i][name]["values"]] for i in members}
        for site, columns in coded.items():
            for j, row in enumerate(zip(*columns, strict=True)):
                sections[site].setdefault(j, []).extend(row)
        totals = [
            [sum(row) % nth_prime(prime, j) for j, row in enumerate(zip(*column, strict=True))]
            for column in zip(*coded.values(), strict=True)
        ]
        result[name] = [cast(decode(sums, dtype), dtype) for sums in totals]
    lengths = [len(section) for section in sections[min(members)].values()]
    elements = {str(site): joined(own.values()) for site, own in sections.items()}
    cut = {"sections": lengths} if len(lengths) > 1 else {}
    return {"wide": wide, **cut, "elements": elements, "result": result}


def state_digest(run, number, step, wide, arrays):
    layout, data = [], b""
    for name, array in sorted(arrays.items()):
        dtype, code = array["dtype"], FORMATS[array["dtype"]]
        size = struct.calcsize("<" + code)
        layout.append([name, f"{'|' if size == 1 else '<'}{dtype[0]}{size}", array["shape"]])
        flat = [float(x) if isinstance(x, str) else x for x in array["values"]]
        data += struct.pack(f"<{len(flat)}{code}", *flat)
    return blake3(pack([run, number, step, wide]) + blake3(pack(layout) + data).digest()).digest()


def unpack(data):
    try:
        return msgpack.unpackb(data)
    except ValueError:
        raise RejectedError("refused") from None


def parse(head, body):
    require(len(head) <= HEAD_LIMIT and len(body) <= BODY_LIMIT)
    items = unpack(head)
    # Exact types, because a bool would pass for an int.
    require(type(items) is list and [type(item) for item in items[:2]] == [int, str])
    version, kind, *fields = items
    require(version == 1 and kind in FIELDS and len(items) <= 128)
    sections = [int] * (len(fields) - len(FIELDS[kind])) if kind == "Task" else []
    require([type(field) for field in fields] == FIELDS[kind] + sections)
    require(all(0 <= field < 2**48 for field in fields if type(field) is int))
    require(not body or kind in WITH_BODY)
    return [kind, *fields]


def frame(given):
    data = unhex(given["frame"])
    require(TRAILER_SIZE <= len(data) <= CHUNK_LIMIT + HEAD_LIMIT + TRAILER_SIZE)
    names, end = [*TRAILER.split(), "version"], len(data) - TRAILER_SIZE
    fields = dict(zip(names, struct.unpack("<BB8s8s8sQQQQIHB", data[end:]), strict=True))
    direction = sha256(f"{given['sender']}\0{given['recipient']}".encode()).digest()[:8]
    start = end - fields["head_size"]
    require(start >= 0 and fields["version"] == 2)
    require(fields["direction"] == direction and any(fields["session"]))
    fields |= {"chunk": data[:start], "head": data[start:end]}
    return {name: shown(value) for name, value in fields.items()}


def shown(value):
    return value.hex() if isinstance(value, bytes) else value


def to_set(sites):
    number = sum(2**site for site in sites)
    return number.to_bytes((number.bit_length() + 7) // 8, "little")


def from_set(data, sites):
    number = int.from_bytes(data, "little")
    require(not data.endswith(b"\0") and number < 2**sites)
    return {site for site in range(sites) if number >> site & 1}


def pack_terms(terms, without=()):
    return pack([text for pair in sorted(terms.items()) if pair[0] not in without for text in pair])


def begin(given):
    """What every site derives by itself before the first dealing."""
    start = SimpleNamespace(**parameters(given) | given["task"])
    start.terms = pack_terms(given["terms"], without=("plan.rounds", "deadlines.silence"))
    start.greetings = [[unhex(site["nonce"]), float(site["weight"])] for site in given["parties"]]
    start.run = sha256(pack([start.terms, start.greetings])).digest()
    start.binding = [start.run, 0, state_digest(start.run, 0, 0, False, {})]
    start.fields = [*start.binding, start.purpose, start.size, start.wide]
    start.fields += [to_set(start.dealers), start.least, start.optional]
    start.sections = given["task"].get("sections", [])
    start.has_program = "program" in given["task"]
    start.kind = "ProgramTask" if start.has_program else "Task"
    start.fields += [unhex(start.program), start.outputs] if start.has_program else start.sections
    start.body = pack_terms(start.layout) if start.layout or start.has_program else b""
    if bounds := given["task"].get("bounds"):
        listed = " ".join(str(bounds[str(dealer)]) for dealer in start.dealers)
        start.kind, start.body = "CheckedTask", pack_terms(start.layout | {"(bounds)": listed})
    start.digest = sha256(pack([1, start.kind, *start.fields]) + start.body).digest()
    start.prime, start.lengths = WIDE if start.wide else NARROW, start.sections or [start.size]
    start.primes = [nth_prime(start.prime, j) for j in range(len(start.lengths))]
    start.widths = [-(-length // start.packing) for length in start.lengths]
    start.column_primes = joined([p] * n for p, n in zip(start.primes, start.widths, strict=True))
    start.columns = len(start.column_primes)
    return start


def cut_up(items, lengths):
    return [items[end - n : end] for n, end in zip(lengths, accumulate(lengths), strict=True)]


def deal(given, task, dealer, party):
    """Returns what `share` does, for a vector that may have sections."""
    if not task.sections:
        return share(given, task.prime, dealer, party["elements"], party["seeds"])
    parts = []
    for j, secrets in enumerate(cut_up(party["elements"], task.sections)):
        number = j.to_bytes(4, "little")
        own = {i: blake3(number, key=unhex(seed)).hexdigest() for i, seed in party["seeds"].items()}
        shares, seeds = share(given, task.primes[j], dealer, secrets, own)
        parts.append(shares)
    sent = {i: seed and unhex(party["seeds"][str(i)]) for i, seed in seeds.items()}
    return [joined(shares) for shares in zip(*parts, strict=True)], sent


class Transcript:
    """All that is sent in a run's start and first round."""

    def __init__(self, given):
        self.task, self.sites, self.messages = begin(given), range(given["sites"]), []
        self.holders, self.has_named_holders = holders_of(given), "holders" in given
        self.non_holders = [i for i in self.sites if i not in self.holders]
        self.given, self.tags = given, {}
        self.result_vote = "ResultVote", []  # its kind, and any further fields

    def send(self, sender, recipients, kind, fields, body=b""):
        head = pack([1, kind, *fields])
        if sender in self.non_holders:  # it has no link to any other such site
            recipients = [i for i in recipients if i not in self.non_holders]
        self.messages += [[sender, i, head.hex(), body.hex()] for i in recipients if i != sender]

    def send_deals(self, i, party):
        """Returns the dealer's shares."""
        task, self.tags[i] = self.task, unhex(party["tag"])
        shares, seeds = deal(self.given, task, i, party)
        for j in self.holders:
            seeded = j in seeds and not self.given["protocol"].endswith("textbook")
            body = seeds[j] if seeded else to_words(shares[j], task.prime)
            self.send(i, [j], "Deal", [*task.binding, task.digest, self.tags[i], seeded], body)
        return shares

    def send_opening(self, shares, rows):
        """The openers, whose shares are given by site, open these rows of secrets."""
        binding, prime, columns = self.task.binding, self.task.prime, len(rows[0])
        if self.given.get("liars"):
            for i, j in product(shares, self.holders):
                self.send(i, [j], "Piece", [*binding, j], to_words(shares[i], prime))
            return
        for k, opener in enumerate(shares):
            cut = slice(columns * k // len(shares), columns * (k + 1) // len(shares))
            for i, own in shares.items():
                self.send(i, [opener], "Piece", [*binding, opener], to_words(own[cut], prime))
            secrets = to_words(joined(row[cut] for row in rows), prime)
            self.send(opener, self.holders, "Slice", binding, secrets)

    def send_votes_on_result(self, total):
        present, members, openers, wide, dealings = self.decision
        prime, count = self.task.prime, len(openers)
        digest = blake3(to_words(total, prime), key=dealings).digest() if members else b""
        fields = [*self.task.binding, to_set(members), to_set(openers), wide, False]
        kind, further = self.result_vote
        fields += [dealings, digest, *further]
        for k, i in enumerate(present):
            part = total[len(total) * k // count : len(total) * (k + 1) // count] if members else []
            self.send(i, self.holders, kind, fields)
            body = to_words(part, prime)
            self.send(i, self.non_holders, kind, fields, body)

    def ending_with(self, total):
        if self.has_named_holders:
            self.send_votes_on_result(total)
        return {"run": self.task.run.hex(), "total": total, "messages": sorted(self.messages)}


def agree(given, transcript):
    """Plays the start and steps 1 to 3. Returns each opener's share of the sum, if there is one."""
    task, sites, send = transcript.task, transcript.sites, transcript.send
    parties = given["parties"]
    binding, coordinator = task.binding, given["sites"]
    holders = transcript.holders
    around = [i for i in sites if not parties[i]["does"].endswith("vanish")]
    present = [i for i in around if i in holders]
    roll = b"".join(nonce + struct.pack("<d", weight) for nonce, weight in task.greetings)
    shares, go_wide = {}, False
    for i, party in enumerate(parties):
        send(i, sites, "Hello", [*task.greetings[i], b"", 0, 0], pack_terms(given["terms"]))
        if i in holders:
            send(i, transcript.non_holders, "Roll", [], roll)
        if party["does"] != "vanish" and task.body:
            send(i, sites, task.kind, task.fields, task.body)
        if party["does"] == "ask for the wide field":
            send(i, holders, "SitOut", [*binding, True])
            go_wide = not task.wide
        if party["does"].startswith("deal"):
            shares[i] = transcript.send_deals(i, party)

    # Nothing is lost, so all present sites hold the same shares and make the same report.
    outstanding = 0 if task.optional else len(set(task.dealers) - set(around) - set(shares))
    advice = 2 if go_wide else 0 if len(shares) + outstanding >= task.least else 1
    members, openers = (list(shares), present) if advice == 0 else ([], [])
    choice = [to_set(members), to_set(openers), go_wide]
    dealings = sha256(task.digest + b"".join(transcript.tags[i] for i in members)).digest()
    for i in present:
        send(i, [coordinator], "Report", [task.run, 0, to_set(shares), task.least, advice])
    if len(present) < len(holders) - task.dropouts or (advice == 0 and len(members) < task.least):
        return {}  # all wait
    send(coordinator, holders, "Proposal", [task.run, 0, *choice])
    transcript.decision = present, members, openers, go_wide, dealings
    for i in present:
        send(i, holders, "Vote", [*binding, *choice, dealings])
    return {
        i: [sum(shares[m][i][c] for m in members) % p for c, p in enumerate(task.column_primes)]
        for i in openers
    }


def first_round(given):
    transcript = Transcript(given)
    task, sums = transcript.task, agree(given, transcript)
    if not sums:
        return transcript.ending_with(None)
    rows = [[] for _ in range(task.packing)]
    for c, prime in enumerate(task.column_primes):
        column = {i: [own[c]] for i, own in sums.items()}
        for row, secret in zip(rows, open_rows(given, prime, column), strict=True):
            row += secret
    transcript.send_opening(sums, rows)
    sections = zip(*(cut_up(row, task.widths) for row in rows), strict=True)
    total = joined(joined(own)[:n] for own, n in zip(sections, task.lengths, strict=True))
    return transcript.ending_with(total)


def joined(lists):
    return [item for items in lists for item in items]


def guard(given, case):
    """Raises unless a site that has only begun round 0 accepts the message."""
    task, sites, sender, body = begin(case), case["sites"], given["sender"], unhex(given["body"])
    kind, *fields = parse(unhex(given["head"]), body)
    if kind == "Leave":
        require(fields[0] <= 3)
        needed = not task.optional and len(set(task.dealers) - {sender}) < task.least
        require(fields[0] < 2 or sender == sites or (task.dropouts and not needed), "stopped")
        return
    is_proposal = kind in ("Proposal", "OutputProposal")
    require(kind not in ("Report", "OutputReport") and is_proposal == (sender == sites))
    if kind == "Hello":
        nonce, weight, run, _, seen = fields
        require(len(nonce) == 32 and 0.001 <= weight <= 1e12)
        same = body == pack_terms(case["terms"]) and run in (b"", task.run)
        require(same, "refused" if task.dropouts else "stopped")
        require(nonce == task.greetings[sender][0])
        require(seen == 0, "stopped")
        return
    require(is_proposal or fields[0] == task.run)
    if fields[0] != task.run or fields[1] > 0:
        return  # it is ignored, or waits for its round
    require(is_proposal or fields[:3] == task.binding, "stopped")
    # No vote, Piece, Slice or Want is checked before a winner, and no Snapshot was asked for.
    if kind == "Flight" and task.has_program and fields[3] > 0:
        require(fields[3] == 1 and len(body) <= 32)
    if kind == "OutputProposal" and task.has_program and (openers := from_set(fields[2], sites)):
        require(len(openers) >= sites - task.dropouts)
    if kind == "Deal":
        digest, tag, seeded = fields[3:]
        require(digest == task.digest and sender in task.dealers and len(tag) == 16)
        require(len(body) in ([0, 32] if seeded else [task.columns * word_size(task.prime)]))
        words = [] if seeded else from_words(body, task.prime)
        require(all(word < task.column_primes[c] for c, word in enumerate(words)))
    if kind == "Proposal" and (members := from_set(fields[2], sites)):
        require(len(members) >= task.least and members <= set(task.dealers))
        require(len(from_set(fields[3], sites)) >= sites - task.dropouts and not fields[4])


def answer(kind, given, rounds):
    """Returns a case's `expect`. `rounds` maps the name of each whole round to its `given`."""
    case = SimpleNamespace(**given)
    try:
        match kind:
            case "expansion":
                return list(islice(expand(unhex(case.seed), case.prime), case.start, case.stop))
            case "sharing":
                return share(given, case.prime, case.dealer, case.secrets, case.seeds)[0]
            case "opening":
                shares = {int(site): row for site, row in case.shares.items()}
                return joined(open_rows(given, case.prime, shares))[: case.size]
            case "states":
                run = unhex(case.run)
                return state_digest(run, case.round, case.step, case.wide, case.arrays).hex()
            case "messages":
                return [shown(item) for item in parse(unhex(case.head), unhex(case.body))]
            case "guards":
                guard(given, rounds[case.round])
                return "accepted"
            case "rounds":
                return first_round(given)
        return {"parameters": parameters, "values": values, "frames": frame}[kind](given)
    except RejectedError as error:
        return str(error)
