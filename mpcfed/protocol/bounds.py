"""The bounds that the dealers of a checked round must prove, and how a task carries them."""

from collections.abc import Mapping
from dataclasses import replace

from mpcfed.arithmetic.field import Field
from mpcfed.errors import InputError
from mpcfed.protocol.messages import (
    MAX_COUNT,
    CheckedTask,
    Task,
    from_bitmap,
    pack_terms,
    unpack_terms,
)

_TERM = "(bounds)"


def with_bounds(task: Task, bounds: Mapping[int, int]) -> CheckedTask:
    """Return the task with a bound for each of its dealers, so that its round is checked.

    The last element of a dealer's vector must then be 0 or 1. The others, read as signed integers,
    must have a Euclidean norm that is at most the dealer's bound.
    """
    if type(task) is not Task or task.field != Field.WIDE or task.sections or task.size < 2:
        raise InputError("a bound goes with a plain sum of two or more elements of the wide field")
    if bounds.keys() != from_bitmap(task.dealers, MAX_COUNT):
        raise InputError("a checked round needs a bound for each of its dealers, and for no other")
    listed = " ".join(f"{bounds[dealer]:d}" for dealer in sorted(bounds))
    terms = unpack_terms(task.body) if task.body else {}
    if _TERM in terms:
        raise InputError(f"in a checked round, no array may be named {_TERM!r}")
    return CheckedTask(**vars(replace(task, body=pack_terms(terms | {_TERM: listed}))))


def bounds_of(task: CheckedTask) -> dict[int, int]:
    """Return each dealer's bound, from a task that this site has made by `with_bounds`."""
    bounds = map(int, unpack_terms(task.body)[_TERM].split())
    return dict(zip(sorted(from_bitmap(task.dealers, MAX_COUNT)), bounds, strict=True))
