import re

import pytest

from mpcfed.network.channel import Trailer
from mpcfed.protocol import messages
from tests.specification import oracle, production

ROUNDS = {case["name"]: case["given"] for case in production.cases("rounds")}
CASES = [
    pytest.param(kind, case, id=f"{kind}: {case['name']}")
    for kind in production.KINDS
    for case in production.cases(kind)
]


@pytest.mark.parametrize(("kind", "case"), CASES)
def test_the_code_reproduces_the_vector(kind, case):
    assert production.answer(kind, case["given"]) == case["expect"]


@pytest.mark.parametrize(("kind", "case"), CASES)
def test_the_oracle_reproduces_the_vector(kind, case):
    assert oracle.answer(kind, case["given"], ROUNDS) == case["expect"]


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
