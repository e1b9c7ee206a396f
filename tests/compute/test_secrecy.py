import numpy as np
import pytest

from mpcfed.compute import kernels
from mpcfed.compute.exchanges import Ring
from mpcfed.compute.wires import Builder, Wire
from mpcfed.tools.evidence import programs


def deal_without_randomness(monkeypatch):
    """Results stay right, since the followers' shares are zeros at both ends of each stream."""
    stream = programs._Tape.fill

    def zeros(tape, out):
        stream(tape, out)[:] = 0
        return out

    monkeypatch.setattr(programs._Tape, "fill", zeros)


def open_without_blinding(monkeypatch):
    def terms(ring, shares):
        plain = np.zeros(shares.size, ring.field.dtype)
        kernels.accumulate(ring.field, plain[None], ring._opening, shares)
        return plain

    monkeypatch.setattr(Ring, "_terms", terms)


def clear_a_bit_of_the_mask(monkeypatch):
    bits = Builder.mask_bits
    monkeypatch.setattr(Builder, "mask_bits", lambda *given: bits(*given) * [[0], [1], [1]])


def open_products_to_multiply(monkeypatch):
    reshare = Wire.reshare
    monkeypatch.setattr(Wire, "reshare", lambda wire: reshare(wire.open()))


@pytest.mark.parametrize(
    ("fault", "check", "detail"),
    [
        (deal_without_randomness, "resharing_hides_the_sum", "sees others' shares"),
        (deal_without_randomness, "products_hide_their_factors", "see the factors"),
        (open_products_to_multiply, "products_hide_their_factors", "see the factors"),
        (open_without_blinding, "bits_are_fair", "away from fair"),
        (clear_a_bit_of_the_mask, "masks_hide_the_value", "apart"),
    ],
)
def test_a_deliberate_fault_is_found(fault, check, detail, monkeypatch):
    fault(monkeypatch)
    (verdict,) = (each.verdict() for each in programs.CHECKS if each.run.__name__ == check)
    assert not verdict.holds
    assert detail in verdict.detail
