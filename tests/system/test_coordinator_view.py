"""All that the coordinator receives in a run of real processes, searched for the sites' secrets."""

import json
import re
from pathlib import Path

import pytest

from mpcfed.federation.folder import FEDERATION_FILE, JOURNAL_FILE
from tests.helpers import QUICK, last_json, library_folders, mpcfed, python

SCRIPT = Path(__file__).with_name("tapped_parties.py")
AMONG_SITES = {"seed", "Deal", "Piece", "Slice", "state digest", "weight"}
WINDOW = 8  # bytes: two field elements


def run(root, mode, *, relayed):
    """The folders, and each kind of secret with its instances."""
    folders = library_folders(root, 4, deadlines=QUICK | {"silence": 30})
    for path in (folder / FEDERATION_FILE for folder in folders if relayed):
        common, _, sites = path.read_text().partition("[[sites]]")
        path.write_text(common + "[[sites]]" + re.sub(r"address = .*\n", "", sites))
    python(SCRIPT, mode, *folders)
    lists = (json.loads((folder / "secrets").read_text()) for folder in folders[:-1])
    return folders, [(kind, bytes.fromhex(data)) for each in lists for kind, data in each]


def windows(data):
    return {data[start : start + WINDOW] for start in range(len(data) - WINDOW + 1)}


def kinds_found(secrets, record):
    """Of which any stretch is in the record. Stretches of padding would match any counter."""
    seen = windows(record)
    return {
        kind
        for kind, secret in secrets
        if kind != "Report" and any(len(set(part)) > 5 for part in windows(secret) & seen)
    }


@pytest.mark.parametrize("relayed", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_coordinator_receives_no_share_sum_or_weight_and_no_journal_holds_one(
    tmp_path, relayed
):
    folders, secrets = run(tmp_path, "honest", relayed=relayed)
    record = (folders[-1] / "received").read_bytes()
    reports = [head for kind, head in secrets if kind == "Report"]
    assert len(reports) >= 9  # a quorum in each round
    assert all(head in record for head in reports)
    assert kinds_found(secrets, record) == set()
    # The same tap and search find them all at a site.
    assert kinds_found(secrets, (folders[0] / "received").read_bytes()) >= AMONG_SITES

    if relayed:  # the shares did pass through it, inside the sites' own CURVE connections
        shares = (data for kind, data in secrets if kind in ("Deal", "Piece", "Slice"))
        assert len(record) > sum(map(len, shares))
        assert b"\x08INITIATE" in record

    journals = b"".join((folder / JOURNAL_FILE).read_bytes() for folder in folders)
    decoded = bytes.fromhex(b"".join(re.findall(rb'"((?:[0-9a-f]{2})+)"', journals)).decode())
    assert kinds_found(secrets, journals + decoded) == set()
    assert last_json(mpcfed("audit", *folders, "--json").stdout)["holds"]


@pytest.mark.slow
def test_sites_that_do_tell_the_coordinator_are_found_by_the_search_and_by_the_audit(tmp_path):
    folders, secrets = run(tmp_path, "leaky", relayed=True)
    record = (folders[-1] / "received").read_bytes()
    assert kinds_found(secrets, record) == AMONG_SITES | {"update", "result"}
    assert "the coordinator was sent a share" in mpcfed("audit", *folders, check=False).stdout
