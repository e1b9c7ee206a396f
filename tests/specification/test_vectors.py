import re
from hashlib import sha256

import pytest

from mpcfed.compute.circuit import Operation
from mpcfed.network.channel import Trailer
from mpcfed.protocol import messages
from tests.specification import checked_oracle, oracle, production, program_oracle, proof_oracle

ROUNDS = production.whole_rounds()
PROGRAMS = {case["name"]: case for case in production.cases("programs")}
CASES = [
    pytest.param(kind, case, id=f"{kind}: {case['name']}")
    for kind in production.KINDS
    for case in production.cases(kind)
]


@pytest.mark.parametrize(("kind", "case"), CASES)
def test_the_code_reproduces_the_vector(kind, case):
    assert production.answer(kind, case["given"]) == case["expect"]


def slow_if_checked(case):
    """Plain integers take seconds over the proofs of a whole round."""
    marks = [pytest.mark.slow] if case.values[0] == "checks" else []
    return pytest.param(*case.values, id=case.id, marks=marks)


@pytest.mark.parametrize(("kind", "case"), [*map(slow_if_checked, CASES)])
def test_the_oracle_reproduces_the_vector(kind, case):
    if kind == "programs":
        assert program_oracle.answer(case["given"]) == case["expect"]
    elif kind == "proofs":
        assert proof_oracle.answer(case["given"]) == case["expect"]
    elif kind == "checks":
        assert checked_oracle.answer(case["given"]) == case["expect"]
    else:
        assert oracle.answer(kind, case["given"], ROUNDS) == case["expect"]


@pytest.mark.parametrize("name", [n for n, case in PROGRAMS.items() if "masked" in case["given"]])
def test_the_circuit_opens_and_computes_what_the_formulas_say(name):
    given, expect = PROGRAMS[name]["given"], PROGRAMS[name]["expect"]
    holders, masked = program_oracle.play(given), given["masked"]
    count, places = len(masked["values"]), masked["places"]
    assert len(holders.opened) == len(expect["outputs"]) == count
    for column, x in enumerate(masked["values"]):
        formulas = program_oracle.digits(x, holders.secret_bits[column::count], places)
        assert holders.opened[column] == formulas.opened
        assert formulas.floor == x >> places
        assert formulas.truncated - formulas.floor in (0, 1)
        results = {"truncation": formulas.truncated, "floor": x >> places, "x < 0": x < 0}
        assert expect["outputs"][column] == results[masked["result"]] % oracle.WIDE


def test_the_example_of_a_program_is_one_of_the_vectors():
    expect = PROGRAMS["the example"]["expect"]
    text = " ".join((production.VECTORS.parent / "programs.md").read_text().split())
    transcript = b"".join(bytes.fromhex(body) for *_, body in expect["messages"])
    assert sha256(transcript).hexdigest() in text
    assert f"opens to {expect['outputs'][0] - oracle.WIDE}." in text


def test_the_vectors_have_every_kind_of_message_and_gate():
    parsed = [case["expect"] for case in production.cases("messages")]
    assert {fields[0] for fields in parsed if fields != "refused"} == messages._KINDS.keys()
    played = [case["given"] for case in PROGRAMS.values() if "messages" in case["expect"]]
    used = {operation for given in played for operation, *_ in given["gates"]}
    assert used == Operation.__members__.keys()


def test_every_file_of_vectors_is_replayed():
    assert {path.stem for path in production.VECTORS.iterdir()} == production.KINDS.keys()


def test_the_specification_lists_every_field_on_the_wire():
    text = (production.VECTORS.parent / "specification.md").read_text()
    rows = {}
    for kinds, named in re.findall(r"^\| (`[A-Z].*?) \| \w+ → \w+ \| (.*?) \|", text, re.M):
        names = re.findall(r"`(\w+)`", named.replace("...", "`run` `round` `state`"))
        rows |= dict.fromkeys(re.findall(r"\w+", kinds), names)
    assert rows == {name: production.head_fields(kind) for name, kind in messages._KINDS.items()}
    assert tuple(re.findall(r"^\| `(\w+)` \| \d \| ", text, re.M)[-12:]) == Trailer._fields
