import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpcfed import Field
from mpcfed.errors import InputError, MessageError
from mpcfed.protocol import messages as m
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import State

DEAL = m.Deal(b"run", 3, b"state", b"task", b"tag", True, b"secret seed")
junk = st.recursive(
    st.integers(-(2**63), 2**63) | st.binary() | st.text() | st.none() | st.booleans(), st.lists
)


def test_a_message_survives_encoding_and_does_not_print():
    assert m.decode(*m.encode(DEAL)) == DEAL
    assert repr(DEAL) == "<Deal>"


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (msgpack.packb([2, "Leave", 0]), "version 2"),
        (msgpack.packb([1, "Shout", 0]), "unknown kind"),
        (msgpack.packb([1, "Leave", True]), "wrong fields"),
        (msgpack.packb([1, "Leave", 0]) + b"secret", "not valid msgpack"),
        (msgpack.packb([1, "Leave", {"a": 1}]), "not valid msgpack"),
        (b"\x91" * 1000, "not valid msgpack"),
        (msgpack.packb([1, "Done", b"", 2**63, b""]), "out of range"),
        (bytes(2000), "too large"),
    ],
)
def test_a_malformed_message_is_refused_without_being_quoted(head, cause):
    with pytest.raises(MessageError, match=cause) as caught:
        m.decode(head, b"")
    assert "secret" not in repr(caught.value)


@settings(max_examples=300)
@given(
    st.binary()
    | junk.map(msgpack.packb)
    | st.lists(junk).map(lambda rest: msgpack.packb([1, "Vote", *rest]))
)
def test_junk_raises_only_the_documented_error(data):
    with pytest.raises(MessageError):
        m.decode(data, b"x")
    with pytest.raises(MessageError):
        State.from_bytes(data)
    with pytest.raises(MessageError):
        m.unpack_terms(b"\x93" + data)


def test_a_set_of_sites_has_one_encoding():
    assert m.from_bitmap(m.to_bitmap([0, 9]), 10) == {0, 9}
    for bitmap in b"\1\0", b"\0\4":
        with pytest.raises(MessageError):
            m.from_bitmap(bitmap, 10)


def test_differences_are_safe_to_print():
    assert "\x1b" not in m.differences({}, {"\x1b[2J": "\x1b[2J"})


def test_the_digest_covers_all_of_a_state_and_survives_storage():
    arrays = {"a": np.array(3), "b": np.arange(6.0).reshape(2, 3).T}
    state = State(b"run", 4, 2, Field.NARROW, arrays)
    assert State.from_bytes(state.to_bytes()).digest == state.digest
    others = [
        State(b"nur", 4, 2, Field.NARROW, arrays),
        State(b"run", 4, 2, Field.WIDE, arrays),
        State(b"run", 4, 2, Field.NARROW, {**arrays, "a": np.array([3])}),
    ]
    assert state.digest not in {other.digest for other in others}


@pytest.mark.parametrize("protocol", ["shamir", "additive"])
def test_default_thresholds_keep_an_honest_site_in_any_two_quorums(protocol):
    for sites in range(3, 200):
        chosen = Parameters.choose(["site"] * sites, protocol)
        assert 2 * chosen.quorum - sites > chosen.colluders
        assert chosen.quorum >= chosen.colluders + 2


@pytest.mark.parametrize(
    ("protocol", "t", "d"),
    [("shamir", 1, 2), ("shamir", 4, 0), ("shamir", 0, 0), ("additive", 1, 1)],
)
def test_unsafe_thresholds_are_refused(protocol, t, d):
    with pytest.raises(InputError, match="dropouts"):
        Parameters.choose(list("abcde"), protocol, t, d)


def test_a_longer_roster_is_named_as_the_cause():
    with pytest.raises(MessageError, match="more sites than our roster"):
        m.from_bitmap(m.to_bitmap([1, 2, 3]), 3)
