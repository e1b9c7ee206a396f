"""The writing of journals. Their reading is tested in tests/tools/audit."""

import hashlib
import json
import resource

import pytest

from mpcfed import LocalError
from mpcfed.errors import MessageError
from mpcfed.federation.folder import JOURNAL_FILE, Folder
from mpcfed.protocol.coordinator import Coordinator
from mpcfed.protocol.machine import Effects
from mpcfed.protocol.messages import Reason, Slice, Vote
from mpcfed.protocol.state import State
from mpcfed.runtime import chain
from mpcfed.runtime.chain import Chain
from mpcfed.runtime.journal import Journal
from mpcfed.runtime.node import Node
from tests.helpers import library_folders
from tests.tools.audit.journalled import Script, findings, read_lines

RUN = b"r" * 32
SLICE = Slice(RUN, 0, b"s" * 32, b"a small sum")


def append(path, *events):
    journal = Chain(path)
    for event in events:
        journal.add({"event": event})
    journal.write(durable=False)
    journal.close()


def events(path):
    """Checks the chain as protocols/journal.md describes it."""
    head, found = bytes(32), []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        head, fields = hashlib.sha256(head + line[:-75]).digest(), json.loads(line)
        assert (fields["n"], fields["head"]) == (number, head.hex())
        found.append(fields["event"])
    return found


@pytest.mark.parametrize("filler", [b"", bytes(700)], ids=["a kill", "a power cut"])
def test_the_chain_goes_on_after_a_cut_at_any_byte(tmp_path, filler):
    path = tmp_path / JOURNAL_FILE
    append(path, "one", "two")
    whole = path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size] + filler)
        append(path, "next")
        assert events(path) == [*["one", "two"][: whole[:size].count(b"\n")], "next"]


@pytest.mark.parametrize("damage", [b"a note", b"a note\n", b"\n"])
def test_a_damaged_end_is_refused_and_left_as_it_is(tmp_path, damage):
    path = tmp_path / JOURNAL_FILE
    append(path, "one")
    path.write_bytes(damaged := path.read_bytes() + damage)
    with pytest.raises(LocalError, match="is damaged"):
        Chain(path)
    assert path.read_bytes() == damaged


def test_on_a_full_disk_nothing_is_sent_and_a_restart_raises_no_alarm(tmp_path):
    parties = Script(library_folders(tmp_path))
    path, send = parties.paths[0] / JOURNAL_FILE, Effects(sends=[([1], SLICE)])
    parties.journals[0].write(Effects())
    size, limits = path.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 50, limits[1]))
    try:
        with pytest.raises(LocalError, match="limit on a file's size"):
            parties.journals[0].write(send)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(LocalError):  # although there is room again
        parties.journals[0].write(send)
    assert not findings(parties.close())
    assert path.stat().st_size == size + 50
    assert not findings(Script(parties.paths).close())
    assert events(path) == ["start", "start", "stop"]


def test_a_line_is_on_the_disk_before_its_message_is_handed_over(tmp_path, monkeypatch):
    folder, synced = library_folders(tmp_path)[0], []
    monkeypatch.setattr(chain, "sync_file", lambda _: synced.append(events(folder / JOURNAL_FILE)))
    journal = Journal(Folder.load(folder))
    assert journal.write(Effects(sends=[([1], SLICE)]))
    assert synced == [["start", "sent"]]
    journal.close(Reason.FINISHED, 0, 0)


def test_nothing_in_a_journal_but_chance_changes_with_the_contents(tmp_path):
    """So no guess can be tested: what differs between two secrets differs for one secret too."""

    def journal(name, secret):
        parties, state = Script(library_folders(tmp_path / name)), State(RUN, 1, len(secret))
        parties.send(0, [1, 2], Slice(RUN, 0, secret, secret))
        parties.send(0, [1, 2], Vote(RUN, 0, secret, b"", b"", False, secret))
        parties.journals[0].write(Effects(state=state, refusals=[(1, f"other terms: {secret}")]))
        lines = [line for path in parties.close()[:2] for line in read_lines(path)[1:]]
        return json.dumps([line | {"time": 0} for line in lines]).split()

    first, again, other = journal("1", b"a" * 32), journal("2", b"a" * 32), journal("3", b"b" * 32)
    steady = [(a, c) for a, b, c in zip(first, again, other, strict=True) if a == b]
    assert 0 < len(steady) < len(first)
    assert all(a == c for a, c in steady)


def test_a_message_that_cannot_be_decoded_is_recorded_too(tmp_path):
    parties = Script(library_folders(tmp_path))
    with pytest.raises(MessageError):
        parties.journals[0].read(2, b"\xc1", b"junk")
    line = read_lines(parties.close()[0])[1]
    assert (line["event"], line["kind"], line["parties"]) == ("received", "Malformed", [[2, 5]])


@pytest.mark.parametrize("durable", [True, False])
def test_the_journal_is_off_where_storage_is(tmp_path, durable):
    folder = library_folders(tmp_path)[-1]
    own = Folder.load(folder)
    with (
        Node(own, simulated=not durable) as node,
        node.take_part(
            lambda *_: Coordinator(own.agreement.parameters), stored=True, leaving=Reason.PAUSED
        ),
    ):
        pass
    assert (folder / JOURNAL_FILE).exists() == durable
