"""What the product makes of each kind of test vector.

`python -m tests.specification.production` writes those results to the files, as `expect`.
"""

import json
from dataclasses import fields
from hashlib import sha256
from pathlib import Path

import numpy as np

from mpcfed import Error, Field
from mpcfed.arithmetic.field import fields_from
from mpcfed.arithmetic.seeds import expand
from mpcfed.compute import Evaluator, computing_degree, output_scheme
from mpcfed.compute.circuit import SHARED, Circuit, Operation
from mpcfed.compute.program import InputSlot, OutputSlot, Program
from mpcfed.compute.wires import Builder
from mpcfed.errors import RunError
from mpcfed.jobs.aggregations import Average, Sum
from mpcfed.jobs.values import flatten
from mpcfed.network.channel import TRAILER_BYTES, Channel
from mpcfed.protocol.bounds import with_bounds
from mpcfed.protocol.coordinator import Coordinator
from mpcfed.protocol.messages import (
    FIELDS,
    ProgramTask,
    Task,
    decode,
    encode,
    is_wide,
    pack_terms,
    to_bitmap,
)
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import State
from mpcfed.sharing.scheme import Share
from tests.specification.proof_production import proofs

VECTORS = Path(__file__).parents[2] / "protocols" / "vectors"


def cases(kind):
    return json.loads((VECTORS / f"{kind}.json").read_bytes())


def whole_rounds():
    """Maps the name of each case that plays a whole round to its `given`."""
    both = cases("rounds") + cases("programs")
    return {case["name"]: case["given"] for case in both if "parties" in case["given"]}


def answer(kind, given):
    try:
        return KINDS[kind](given)
    except RunError:
        return "stopped"
    except Error:
        return "refused"


def parameters(given):
    chosen = _parameters(given)
    scheme = chosen.scheme(Field.NARROW)
    sizes = {"packing": scheme.packing, "threshold": scheme.threshold}
    if chosen.named_holders:
        sizes |= {"corrupt_dealers": chosen.corrupt_dealers, "least": chosen.least}
    return {"colluders": chosen.colluders, "dropouts": chosen.dropouts} | sizes


def expansion(given):
    elements = expand(Field(given["prime"]), bytes.fromhex(given["seed"]), given["stop"])
    return elements[given["start"] :].tolist()


def sharing(given):
    scheme, dealer = _scheme(given), given["dealer"]
    seeds = [given["seeds"][str(site)] for site in scheme.random_sites(dealer)]
    shares = scheme.share(given["secrets"], dealer, _playing_back(seeds))
    return [scheme.add_elements([share], len(given["secrets"])).tolist() for share in shares]


def opening(given):
    scheme = _scheme(given)
    shares = {int(site): Share(scheme.field.elements(s)) for site, s in given["shares"].items()}
    return scheme.reconstruct(shares, given["size"]).tolist()


def values(given):
    members = {int(site): _arrays(arrays) for site, arrays in given["members"].items()}
    layout, weights = flatten(members[min(members)])[1], given["weights"]
    if given["kind"] == "sum":
        aggregation = Sum(layout, len(weights))
    else:
        field = FIELDS[given["wide"]]
        aggregation = Average(layout, weights, given["least"], field, given["dealers"])
    elements = {site: aggregation.encode(arrays, site) for site, arrays in members.items()}
    total = np.zeros(aggregation.size, aggregation.field.dtype)
    lengths = aggregation.sections or [aggregation.size]
    for vector in elements.values():
        parts = [np.split(each, np.cumsum(lengths)[:-1]) for each in (total, vector)]
        for field, *terms in zip(fields_from(aggregation.field, len(lengths)), *parts, strict=True):
            field.add_into(*terms)
    return {
        "wide": is_wide(aggregation.field),
        **({"sections": list(aggregation.sections)} if aggregation.sections else {}),
        "elements": {str(site): vector.tolist() for site, vector in elements.items()},
        "result": {n: a.ravel().tolist() for n, a in aggregation.decode(total, members).items()},
    }


def states(given):
    numbers = given["round"], given["step"], FIELDS[given["wide"]]
    return State(bytes.fromhex(given["run"]), *numbers, _arrays(given["arrays"])).digest.hex()


def messages(given):
    message = _message(given)
    head = [getattr(message, name) for name in head_fields(type(message))]
    if type(message) is Task:
        head[-1:] = message.sections
    return [type(message).__name__, *map(_printable, head)]


def head_fields(kind):
    """A ProgramTask inherits `sections`, but its vector is never cut and it sends none."""
    unsent = {"body"} if kind is Task else {"body", "sections"}
    return [field.name for field in fields(kind) if field.name not in unsent]


def frames(given):
    frame = bytes.fromhex(given["frame"])
    trailer = Channel(given["recipient"], given["sender"]).parse(frame)
    split = len(frame) - TRAILER_BYTES - trailer.head_size
    parts = {"chunk": frame[:split], "head": frame[split:-TRAILER_BYTES]} | trailer._asdict()
    return {name: _printable(part) for name, part in parts.items()}


def rounds(given):
    run = _Run(given)
    for site, party in zip(run.sites, given["parties"], strict=True):
        if party["does"] == "deal and vanish":
            site.deal(0, run.field.elements(party["elements"]))
            run.exchange()
            run.vanish(site.index)
    for site, party in zip(run.sites, given["parties"], strict=True):
        if party["does"] == "deal":
            site.deal(0, run.field.elements(party["elements"]))
        elif party["does"] == "ask for the wide field":
            site.sit_out(0, wide=True)
    run.exchange()
    (total,) = {
        None if site.outcome.total is None else tuple(site.outcome.total.tolist())
        for site in run.sites
        if site.index in run.present
    }
    sent = sorted(run.sent)
    return {"run": run.sites[0].state.run.hex(), "total": total and list(total), "messages": sent}


def checks(given):
    """A checked round, with the digest of each body, since a proof takes tens of kilobytes."""
    played = rounds(given)
    for message in played["messages"]:
        message[-1] = sha256(bytes.fromhex(message[-1])).hexdigest()
    return played


def guards(given):
    site = _Run(whole_rounds()[given["round"]]).sites[given["recipient"]]
    site.receive(given["sender"], _message(given))
    site.advance(0)
    return "refused" if site.take_effects().refusals else "accepted"


def programs(given):
    return {"forms": _forms, "flights": _flights, "round": rounds}[given["of"]](given)


def _forms(given):
    def slots(form):
        if isinstance(form.get("kind"), str):
            return OutputSlot(**form | {"shape": tuple(form["shape"])})
        return form

    inputs = [InputSlot(*form[:2], tuple(form[2]), *form[3:]) for form in given["inputs"]]
    result = json.loads(json.dumps(given["result"]), object_hook=slots)
    program = Program(_circuit(given["gates"]), inputs, result, given["failures"])
    value = {s.name: np.reshape(v, s.shape) for s, v in zip(inputs, given["value"], strict=True)}
    elements = program.encode(value.get(None, value)).tolist()
    decoded = program.decode(Field.WIDE.elements(given["outputs"]))
    flat = json.loads(json.dumps(decoded, default=lambda array: array.ravel().tolist()))
    return {"program": program.digest.hex(), "elements": elements, "result": flat}


def _flights(given):
    chosen, circuit = _parameters(given), _circuit(given["gates"])
    degree, scheme = computing_degree(chosen.colluders, chosen.quorum), chosen.scheme(Field.WIDE)
    shares = {int(site): Field.WIDE.elements(own) for site, own in given["shares"].items()}
    holders, sent = {}, []
    for site, share in shares.items():
        seeds = _playing_back(given["seeds"][str(site)])
        holders[site] = Evaluator(circuit, shares, site, degree, scheme, share, seeds)
    for flight in range(1, circuit.flights + 1):
        bodies = {site: holder.send() for site, holder in holders.items()}
        if is_replaced := given.get("instead", [0])[0] == flight:
            _, sender, recipient, text = given["instead"]
            bodies[sender][recipient] = bytes.fromhex(text)
        for site, holder in holders.items():
            holder.receive({other: bodies[other][site] for other in holders if other != site})
            sent += [[flight, site, to, bytes(body).hex()] for to, body in bodies[site].items()]
        if is_replaced:
            return "accepted"
    outputs = {site: holder.outputs for site, holder in holders.items()}
    return {
        "circuit": circuit.digest.hex(),
        "messages": sorted(sent),
        "shares": {str(site): own.tolist() for site, own in outputs.items()},
        "outputs": output_scheme(Field.WIDE, given["sites"], degree).open(outputs)[0].tolist(),
    }


def _circuit(gates):
    """The builder works out each gate's flight. A wire's degree matters only while tracing."""
    builder = Builder(Field.WIDE, *gates[0][2])
    wires = [builder.input]
    for name, numbers, shape, entries in gates[1:]:
        operands, table = [wires[number] for number in numbers], np.array(entries, np.int64)
        if name == "CONSTANT":
            table = table.astype(np.uint64).reshape(shape)
        if name == "TAKE":
            table = table.reshape(shape[: len(shape) + 1 - len(operands[0].shape)])
        wires.append(builder.add(Operation[name], operands, tuple(shape), SHARED, table))
    return Circuit(Field.WIDE, builder.gates)


class _Run:
    """The real state machines, started and with their first round begun."""

    def __init__(self, given):
        chosen, task = _parameters(given), given["task"]
        self.field = FIELDS[task["wide"]]
        self.sites, self.sent = [], []
        for index, party in enumerate(given["parties"]):
            draws = [party["nonce"]]
            if "bounds" in task:
                draws += [sha256(bytes([i])).hexdigest() for i in range(256)]
            elif party["does"].startswith("deal"):
                seeded = chosen.scheme(self.field).random_sites(index)
                draws += [party["tag"], *(party["seeds"][str(site)] for site in seeded)]
            draws += party.get("flight_seeds", [])
            terms, weight = given["terms"], party["weight"]
            options = {
                "randomness": _playing_back(draws),
                "adjustable": {"plan.rounds", "deadlines.silence"},
            }
            self.sites.append(Site(chosen, index, terms, weight, **options))
        self.present = dict(enumerate([*self.sites, Coordinator(chosen)]))
        for site in self.sites:
            for other in site.others:
                site.connected(other)
        self.exchange()
        for index, party in enumerate(given["parties"]):
            if party["does"] == "vanish":
                self.vanish(index)
        layout = pack_terms(task["layout"]) if task["layout"] or "program" in task else b""
        head = task["purpose"], task["size"], self.field, to_bitmap(task["dealers"])
        head += task["least"], task["optional"], layout
        for site in self.sites:
            if "program" in task:
                program = {"program": bytes.fromhex(task["program"]), "outputs": task["outputs"]}
                site.begin(ProgramTask(*site.binding, *head, **program), _circuit(given["gates"]))
            elif "bounds" in task:
                bounds = {int(dealer): bound for dealer, bound in task["bounds"].items()}
                site.begin(with_bounds(Task(*site.binding, *head), bounds))
            else:
                site.begin(Task(*site.binding, *head, tuple(task.get("sections", ()))))
        self.exchange()

    def vanish(self, index):
        del self.present[index]
        for machine in self.present.values():
            machine.disconnected(index)

    def exchange(self):
        while sends := self._take_sends():
            for sender, recipient, (head, body) in sends:
                self.sent.append([sender, recipient, head.hex(), body.hex()])
                if recipient in self.present:
                    self.present[recipient].receive(sender, decode(head, bytes(body)))

    def _take_sends(self):
        for machine in self.present.values():
            machine.advance(0)
        return [
            (sender, recipient, encode(message))
            for sender, machine in self.present.items()
            for recipients, message in machine.take_effects().sends
            for recipient in recipients
        ]


def _parameters(given):
    names = [f"site {index:04}" for index in range(given["sites"])]
    count, holders = given.get("with_data", len(names)), given.get("holders", [])
    roles = {"holders": [names[site] for site in holders], "without_data": names[count:]}
    thresholds = given["colluders"], given["dropouts"]
    liars = given.get("liars", 0)
    return Parameters.choose(names[:count], given["protocol"], *thresholds, **roles, liars=liars)


def _scheme(given):
    return _parameters(given).scheme(Field(given["prime"]))


def _playing_back(draws):
    rest = map(bytes.fromhex, draws)
    return lambda size: next(rest)


def _arrays(arrays):
    return {n: np.array(a["values"], a["dtype"]).reshape(a["shape"]) for n, a in arrays.items()}


def _message(given):
    return decode(bytes.fromhex(given["head"]), bytes.fromhex(given["body"]))


def _printable(value):
    if isinstance(value, Field):
        return is_wide(value)
    return value.hex() if isinstance(value, bytes) else value


def write(kind, chosen):
    lines = [
        "{"
        + f'"name": {json.dumps(case["name"])},\n'
        + f' "given": {json.dumps(case["given"])},\n'
        + f' "expect": {json.dumps(answer(kind, case["given"]))}'
        + "}"
        for case in chosen
    ]
    (VECTORS / f"{kind}.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


KINDS = {
    kind.__name__: kind
    for kind in (
        parameters,
        expansion,
        sharing,
        opening,
        values,
        states,
        messages,
        frames,
        rounds,
        guards,
        programs,
        proofs,
        checks,
    )
}

if __name__ == "__main__":
    for name in KINDS:
        write(name, cases(name))
