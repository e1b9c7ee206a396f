"""A model file is checked against its digest, and says what a run may take over from it."""

import shutil
from pathlib import Path

import pytest
import torch

from mpcfed.errors import InputError
from mpcfed.learning.models import continuation
from mpcfed.learning.models.model_file import Description, HeldOut, ModelFile, Origin, save_model
from mpcfed.learning.plans.plan import Plan
from mpcfed.privacy.ledger import Charge, Ledger, run_tag
from tests.learning.privacy.plans import NAMES, SCHEMA, private_plan
from tests.learning.saved_models import save_random_model

RELEASED = Path(__file__).parents[1] / "formats" / "1"


def described(tmp_path, sites=NAMES, plan=None, **more):
    description = Description(sites=sites, rounds=1, plan=plan or Plan(), schema=SCHEMA, **more)
    save_model(tmp_path / "model", torch.nn.Linear(2, 2), description)
    return ModelFile.read(tmp_path / "model")


def origin(protocol="shamir", colluders=1, dropouts=0):
    return Origin(run=run_tag(b"run"), protocol=protocol, colluders=colluders, dropouts=dropouts)


def test_a_change_to_any_byte_is_refused_or_changes_nothing(tmp_path, patients):
    path = save_random_model(tmp_path / "model", patients, "ill")
    whole, content = ModelFile.read(path), path.read_bytes()
    for damaged in content[:-16] + bytes(16), content[:-1], content.replace(b"yes", b"yew"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged"):
            ModelFile.read(path)
    for place in range(len(content)):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        try:
            found = ModelFile.read(path)
        except InputError:
            continue
        assert (found.description, found.digest) == (whole.description, whole.digest)


def test_a_model_that_cannot_be_opened_gets_the_cause(tmp_path):
    with pytest.raises(InputError, match="Is a directory"):
        ModelFile.read(tmp_path)


@pytest.mark.parametrize(
    ("earlier", "sites", "given", "expected"),
    [
        (("shamir", 2, 0), 5, {}, ("shamir", 2, 0)),
        (("shamir", 2, 1), 5, {"dropouts": 0}, ("shamir", 2, 0)),
        (("shamir", 2, 1), 5, {"colluders": 3}, ("shamir", 3, None)),
        (("shamir", 2, 1), 6, {}, ("shamir", 2, None)),
        (("shamir", 2, 1), 13, {}, ("shamir", 4, None)),
        (("shamir", 1, 1), 13, {}, ("shamir", None, None)),
        (("additive", 3, 0), 4, {}, ("additive", None, None)),
    ],
)
def test_thresholds_carry_over(tmp_path, earlier, sites, given, expected):
    file = described(tmp_path, list("abcde"), origin=origin(*earlier))
    found = continuation.continued_thresholds(file, [f"s{n}" for n in range(sites)], given)
    assert tuple(map(found.get, ["protocol", "colluders", "dropouts"])) == expected


def test_a_released_model_has_its_thresholds_from_its_folder(tmp_path):
    folder = shutil.copytree(RELEASED / "north", tmp_path / "north")
    settings = folder / "federation.toml"
    settings.write_text(settings.read_text().replace('"shamir"', '"additive"'))
    file = ModelFile.read(folder / "models" / "exact.safetensors")
    assert continuation.continued_thresholds(file, list("abc"), {})["protocol"] == "additive"


def test_only_rows_that_the_model_has_not_seen_are_held_out(tmp_path):
    file = described(tmp_path, held_out=HeldOut(fraction=0.2, seed=7))
    assert continuation.unseen_rows(file, 0.5) == HeldOut(fraction=0.2, seed=7)
    assert continuation.unseen_rows(file, 0.1) == HeldOut(fraction=0.1, seed=7)
    released = ModelFile.read(RELEASED / "north" / "models" / "exact.safetensors")
    assert continuation.continued_plan(released, {})["held_out"] == 0


def test_a_private_run_starts_only_from_a_model_whose_cost_is_in_the_ledger(tmp_path):
    plan = private_plan("distributed", privacy={"epsilon": 1})
    with pytest.raises(InputError, match="without noise"):
        continuation.require_accounted_for(described(tmp_path, origin=origin()), NAMES, "local")
    with pytest.raises(InputError, match="no ledger knows"):
        continuation.require_accounted_for(described(tmp_path, plan=plan), NAMES, "local")
    real, ledger = described(tmp_path, plan=plan, origin=origin()), Ledger(tmp_path)
    with pytest.raises(InputError, match="no ledger knows"):
        continuation.require_accounted_for(real, ["x", "y", "z"], "local")
    continuation.require_accounted_for(real, [*NAMES, "newcomer"], "local")
    with pytest.raises(InputError, match="no epsilon for a whole site"):
        continuation.require_accounted_for(real, NAMES, "site")
    continuation.require_in_ledger(real, "newcomer", ledger)
    ledger.charge(b"another run", 0, "run-1", Charge(1, 1, 1))
    with pytest.raises(InputError, match="does not know what that cost"):
        continuation.require_in_ledger(real, "a", ledger)
    ledger.charge(b"run", 0, "run-1", Charge(1, 1, 1))
    continuation.require_in_ledger(real, "a", ledger)
