"""Tracing a function into a program, which encodes a site's value and decodes the outputs."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import Array
from mpcfed.compute import masks, ordering
from mpcfed.compute.circuit import Circuit, Shape
from mpcfed.compute.numbers import COARSEST_SCALE, KEPT, ROOM, Kind, Number, kind_of, length
from mpcfed.compute.secret import DTYPES, Secret, as_number
from mpcfed.compute.wires import Builder, Wire, concatenate, require_at_most
from mpcfed.errors import InputError, NotFiniteError, RangeError, RunError

Interval = float | tuple[float, float]  # one number b means from -b to b
Bounds = Interval | Mapping[str, Interval] | None

DEFAULT_BOUNDS = {"b": (0, 1), "i": (-1_000_000, 1_000_000), "f": (-10_000, 10_000)}
MOST_NESTING = 16
_INPUT_DIGITS = range(36, 53)  # of a real sum's bound: as many as let the whole array be added up


class InputSlot(NamedTuple):
    name: str | None  # None if the value is not a mapping
    kind: Kind
    shape: Shape
    low: float  # at one site
    high: float
    scale: int


@dataclass(frozen=True)
class OutputSlot:
    kind: Kind
    shape: Shape
    low: int  # of the mantissas
    high: int
    scale: int
    decimals: int


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    circuit: Circuit
    inputs: list[InputSlot]
    result: Any  # the function's result, with an OutputSlot in place of each array
    failures: list[str]  # if there are any, the first output is 0 or the number of one, from 1

    @cached_property
    def digest(self) -> bytes:
        """Sites with the same digest encode, compute and decode alike."""
        text = json.dumps([self.inputs, self.result, self.failures], default=vars)
        return hashlib.sha256(self.circuit.digest + text.encode()).digest()

    def encode(self, value: Any) -> Array:
        """Returns a site's value as elements of the wide field. It must be within its bounds."""
        arrays = _arrays(value)
        if list(arrays) != [slot.name for slot in self.inputs]:
            raise InputError("The value does not have the names that the program was traced with.")
        mantissas = [_encode(slot, arrays[slot.name]) for slot in self.inputs]
        return Field.WIDE.from_signed(np.concatenate([np.empty(0, np.int64), *mantissas]))

    def decode(self, elements: Array) -> Any:
        """Returns the result from the opened outputs, or raises RangeError if a check failed."""
        if elements.size != self.circuit.output_size:
            raise InputError(
                f"The program has {self.circuit.output_size} outputs, not {elements.size}."
            )
        rest = Field.WIDE.to_signed(elements.reshape(-1))

        def read(slot: OutputSlot) -> Any:
            nonlocal rest
            mantissas, rest = np.split(rest, [math.prod(slot.shape)])
            if ((mantissas < slot.low) | (mantissas > slot.high)).any():
                raise RunError("An output is outside its bounds, so a holder sent a false share.")
            if slot.kind == "f":
                mantissas = np.ldexp(mantissas.astype(np.float64), -slot.scale) / 10**slot.decimals
            return mantissas.astype(DTYPES[slot.kind]).reshape(slot.shape)[()]

        if self.failures and (code := read(OutputSlot("i", (), 0, len(self.failures), 0, 0))):
            raise RangeError(self.failures[code - 1])
        return map_arrays(read, self.result)


def trace(
    function: Callable[[Any], Any], like: Any, dealers: int, bounds: Bounds = None
) -> Program:
    """Calls the function once, on a stand-in for the sum of `dealers` values.

    Only the names, shapes and kinds (bool, integer or real) of `like` are used. `bounds` are those
    of one site's value, and may be given by name.
    """
    arrays = _arrays(like)
    if isinstance(bounds, Mapping) and (unknown := bounds.keys() - arrays.keys()):
        raise InputError(
            f"`bounds` names {sorted(map(str, unknown))}, which the value does not have."
        )
    if dealers < 1:
        raise InputError("A sum needs at least one dealer.")
    inputs = [
        _input_slot(
            name, array, dealers, bounds.get(name or "") if isinstance(bounds, Mapping) else bounds
        )
        for name, array in arrays.items()
    ]
    builder = Builder(Field.WIDE, sum(array.size for array in arrays.values()))
    totals = dict(zip(arrays, _totals(builder, inputs, dealers), strict=True))
    given = {name: totals[name] for name in like} if isinstance(like, Mapping) else totals[None]
    wires = [builder.constant([])]

    def open_later(item: Any) -> OutputSlot:
        number, decimals = as_number(builder, item), 0
        if isinstance(item, Secret) and item.decimals:
            number, decimals = item.decimals
        number = ordering.fit_to_open(number)
        wires.append(number.wire.reshape(-1))
        return OutputSlot(
            number.kind, number.shape, number.low, number.high, number.scale, decimals
        )

    result = map_arrays(open_later, function(given))
    failures = list(dict.fromkeys(message for _, message in builder.checks))
    outputs = _guarded(concatenate(wires), failures) if failures else concatenate(wires)
    return Program(builder.finish(outputs), inputs, result, failures)


def _guarded(outputs: Wire, failures: list[str]) -> Wire:
    """Zeroes the outputs unless every check holds, and puts the first failure's number before them.

    After a failed check, later ones may be any element at all. A product with its 0 is still 0.
    """
    bits, messages = zip(*outputs.builder.checks, strict=True)
    one = outputs.builder.constant([1])
    (so_far,) = masks.scan((concatenate([one, *bits]),), masks.multiply_rows)
    checks = np.arange(len(bits))
    first_failed = so_far.take(checks) - so_far.take(checks + 1)
    code = first_failed.reshape(-1, 1).weigh([failures.index(each) + 1 for each in messages])
    return concatenate([code, outputs * so_far.take(-1)])


def _arrays(value: Any) -> dict[str | None, Array]:
    if isinstance(value, Mapping) and not all(isinstance(name, str) and name for name in value):
        raise InputError("The keys of a mapping of values must be non-empty strings.")
    arrays = {}
    for name, item in sorted(value.items()) if isinstance(value, Mapping) else [(None, value)]:
        try:
            arrays[name] = np.asarray(item)
        except ValueError:  # rows of different lengths
            arrays[name] = np.asarray(None)
        if arrays[name].dtype.kind not in "biuf" or np.ma.is_masked(item):
            raise InputError(f"{_called(name)} is not a dense array of real numbers.")
    return arrays


def _input_slot(name: str | None, like: Array, dealers: int, given: Interval | None) -> InputSlot:
    kind = kind_of(like)
    try:
        interval: Any = DEFAULT_BOUNDS[kind] if given is None else given
        low, high = np.array([-interval, interval] if np.ndim(interval) == 0 else interval).tolist()
        usable = -math.inf < low <= high < math.inf
    except TypeError, ValueError:
        usable = False
    if not usable:
        raise InputError(
            "A bound is a positive number, or a pair of finite numbers in rising order."
        )
    if kind != "f":
        return InputSlot(name, kind, like.shape, math.ceil(low), math.floor(high), 0)
    digits = min(max(ROOM - 1 - length(like.size), _INPUT_DIGITS[0]), _INPUT_DIGITS[-1])
    reach = dealers * max(-low, high)
    if reach > 2 ** (KEPT - COARSEST_SCALE):
        raise RangeError(
            f"{_called(name)} could overflow: a sum of reals must stay within"
            f" ±2**{KEPT - COARSEST_SCALE}. Give tighter `bounds`, or use a larger unit."
        )
    scale = max(digits - math.frexp(reach)[1], COARSEST_SCALE)
    return InputSlot(name, kind, like.shape, float(low), float(high), scale)


def _totals(builder: Builder, inputs: list[InputSlot], dealers: int) -> Iterator[Secret]:
    start = 0
    for slot in inputs:
        stop = start + math.prod(slot.shape)
        wire = builder.input.take(np.arange(start, stop)) if len(inputs) > 1 else builder.input
        low, high = (
            round(math.ldexp(b, slot.scale) if slot.scale else b) for b in (slot.low, slot.high)
        )
        kind: Kind = "f" if slot.kind == "f" else "i"
        yield Secret(
            Number(wire.reshape(*slot.shape), dealers * low, dealers * high, kind, slot.scale)
        )
        start = stop


def _encode(slot: InputSlot, array: Array) -> Array:
    called = _called(slot.name)
    if array.shape != slot.shape:
        raise InputError(
            f"{called} has the shape {array.shape}, and the program needs {slot.shape}."
        )
    if kind_of(array) == "f" != slot.kind:
        raise InputError(f"{called} holds reals, and the program was traced for integers.")
    if not np.isfinite(array).all():
        raise NotFiniteError(f"{called} holds NaN or an infinite number.")
    if array.size and not slot.low <= array.min().item() <= array.max().item() <= slot.high:
        raise RangeError(
            f"{called} is outside its bounds, {slot.low:,} to {slot.high:,} at each site."
            " Give wider ones with `bounds`."
        )
    if slot.kind == "f":
        array = np.rint(np.ldexp(array.astype(np.float64), slot.scale))
    return array.astype(np.int64).reshape(-1)


def _called(name: str | None) -> str:
    return "The value" if name is None else f"The value {name!r}"


def map_arrays(function: Callable[[Any], Any], result: Any, depth: int = 0) -> Any:
    """Applies a function to each array in nested mappings, tuples and lists, in their order."""
    require_at_most(depth, MOST_NESTING, "levels of nesting in its result")
    if isinstance(result, Mapping):
        if not all(isinstance(name, str | int) for name in result):
            raise InputError("The keys of a program's result must be strings or integers.")
        return {name: map_arrays(function, item, depth + 1) for name, item in result.items()}
    if isinstance(result, tuple | list):
        items = [map_arrays(function, item, depth + 1) for item in result]
        return items if isinstance(result, list) else getattr(result, "_make", tuple)(items)
    return function(result)
