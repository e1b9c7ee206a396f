"""The library's average where some sites may lie.

A caller's value may be a whole model, so the bound applies to its distance from a public start: the
caller's own, or else whichever of zero and the last result of that name most sites are nearer to.
A bound that the caller gives as a number is never measured from the last result.
Each call then searches for the bound, by counting the sites beyond one guess after another.

Unless the caller asks for the median, no value is ever scaled down. The result is then the true
average of its members, and a site that is far beyond the others is left out and named.
"""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from mpcfed.errors import InputError, RangeError
from mpcfed.federation.configuration import require_even_weights
from mpcfed.jobs.aggregations import Aggregation, cast_to
from mpcfed.jobs.bound import LARGEST_BOUND, SMALLEST_BOUND, BoundSearch, is_below_median
from mpcfed.jobs.bounded import BoundedAverage, CountBeyond, norm_of
from mpcfed.jobs.calls import OWN, UNFINISHED, LibraryCall
from mpcfed.jobs.checked import BEYOND, LEFT_OUT
from mpcfed.jobs.job import Turn
from mpcfed.jobs.runner import Run
from mpcfed.jobs.start import start_of
from mpcfed.jobs.state import JobState
from mpcfed.jobs.step import Step
from mpcfed.jobs.ties import tie, untie
from mpcfed.jobs.values import Entry, as_arrays, describe, leaves, unflatten
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays, digest_arrays

log = logging.getLogger("mpcfed")

MEDIAN = "median"
# A result keeps these: where the next search begins, and the numbers of the sites left out.
_FOUND, _EXCLUDED = f"{OWN}found", f"{OWN}left out"
_SLACK = 2  # by default, the bound is this many times a distance that all but the liars are within
# An average is refused if its error can be above the first, and above this part of an array's size.
_SMALL_ERROR, _SMALL_PART = 1e-4, 1e-3


@dataclass(frozen=True, repr=False, eq=False)
class _Progress(JobState):
    """How far a call has come."""

    is_from_zero: bool | None = None  # and not from the last result
    search: BoundSearch | None = None
    is_tested: bool = False  # few enough sites are beyond the bound
    beyond: int = 0  # how many are, among those that were counted
    uncounted: np.ndarray | None = None  # the numbers of the other sites

    def unfinished(self) -> Arrays:
        return {**self.to_arrays(), UNFINISHED: np.array(True)}


class BoundedAveraging:
    """Makes the steps of one site's call of `average`, given the leaves of its value."""

    def __init__(
        self,
        items: Mapping[str, Any],
        start: Any,
        bound: object,
        parameters: Parameters,
        least: int,
    ) -> None:
        if not (bound is None or _is_number(bound) or (isinstance(bound, str) and bound == MEDIAN)):
            raise InputError(
                f"`bound` is a norm from {SMALLEST_BOUND:.0e} to {LARGEST_BOUND:.0e}, or"
                f" {MEDIAN!r}, or math.inf to take each site at its word"
            )
        self._arrays, self._layout = as_arrays(tie(items))
        if whole := [name for name, entry in self._layout.items() if "float" not in entry.dtype]:
            raise InputError(
                f"with liars, an average takes real numbers only, which {whole[0]!r} is not."
                " Convert it to floats, or average it in a call of its own with bound=math.inf."
                " If it is BatchNorm's, use GroupNorm or LayerNorm: a liar could make a variance"
                " negative"
            )
        if not any(entry.size for entry in self._layout.values()):
            raise InputError("with liars, an average needs at least one number")
        self._start = None if start is None else start_of(start, items, self._arrays)
        self._choice, self._parameters, self._least = bound, parameters, least
        self._given = float(bound) if isinstance(bound, Real) else None
        self._details = describe(self._layout) | {"(bound)": str(self._given or bound)}
        if self._start:
            self._details["(start)"] = digest_arrays(self._start).hex()[:16]
        self._change: Arrays | None = None

    def step(self, turn: Turn[JobState], earlier: Arrays, so_far: Arrays) -> Step:
        progress = _Progress.from_arrays(so_far)
        last = {} if self._given or progress.is_from_zero else self._last_result(earlier)
        start = self._start or last
        search = progress.search or BoundSearch(float(earlier.get(_FOUND, 1)))
        aggregation: Aggregation
        apply: Callable[[Arrays, Collection[int]], Arrays]
        if last and not self._start and progress.is_from_zero is None:
            aggregation, apply = self._count_beyond(self._own_norm()), _choose_start
        elif not (found := self._given or search.found):
            aggregation = self._count_beyond(search.guess)
            apply = partial(self._search_on, progress, search)
        elif self._choice != MEDIAN and not progress.is_tested:
            aggregation = self._count_beyond(self._bound(found))
            apply = partial(self._require_few_beyond, progress, self._bound(found))
        else:
            aggregation = average = self._average(self._bound(found), turn, progress)
            apply = partial(self._result, average, start, found)
        contribute = partial(self._change_from, start)
        return Step("average", aggregation, contribute, apply, announce=True, details=self._details)

    def _count_beyond(self, guess: float) -> CountBeyond:
        return CountBeyond(guess, self._parameters, self._least)

    def _own_norm(self) -> float:
        try:
            return norm_of(self._arrays.values())
        except RangeError:  # it comes again when the site deals, which then sits out
            return math.inf

    def _bound(self, found: float) -> float:
        return found * _SLACK if self._choice is None else found

    def _average(self, bound: float, turn: Turn[JobState], progress: _Progress) -> BoundedAverage:
        """Return an average in which the honest sites that are left out cannot stop the run."""
        parameters = self._parameters
        least = max(self._least, parameters.least_passing(self._least) + progress.beyond)
        layout = {name: Entry(_precise(e).name, e.shape) for name, e in self._layout.items()}
        average = BoundedAverage(layout, turn.weights, bound, parameters, least)
        average.scales_down = self._choice == MEDIAN
        average.latecomers = () if progress.uncounted is None else progress.uncounted.tolist()
        return average

    def _last_result(self, earlier: Arrays) -> Arrays:
        """Return the last result of this name if it has the value's form, and otherwise nothing."""
        last = {name: array for name, array in earlier.items() if not name.startswith(OWN)}
        wanted = {name: (entry.storage, entry.shape) for name, entry in self._layout.items()}
        return last if wanted == {n: (each.dtype, each.shape) for n, each in last.items()} else {}

    def _change_from(self, start: Arrays) -> Arrays:
        """Return this site's value less the start. An empty start stands for zero."""
        if not start:
            return self._arrays
        if self._change is None:
            with np.errstate(all="ignore"):  # a change that is not finite gets its own message
                self._change = {
                    name: np.asarray(
                        np.subtract(self._arrays[name], start[name], dtype=_precise(e))
                    )
                    for name, e in self._layout.items()
                }
        return self._change

    def _search_on(
        self, progress: _Progress, search: BoundSearch, count: Arrays, members: Collection[int]
    ) -> Arrays:
        """Liars alone cannot make a guess seem too low, and more honest sites than that remain."""
        beyond = int(count[BEYOND])
        is_too_low = beyond > self._parameters.liars
        if self._choice == MEDIAN:
            is_too_low = is_below_median(beyond, len(members))
        return replace(progress, search=search.after(is_too_low=is_too_low)).unfinished()

    def _require_few_beyond(
        self, progress: _Progress, bound: float, count: Arrays, members: Collection[int]
    ) -> Arrays:
        parameters, beyond = self._parameters, int(count[BEYOND])
        spare = min(parameters.liars, len(members) - parameters.least_passing(self._least))
        if beyond > spare:
            origin = "the start" if self._start else "zero"
            if progress.is_from_zero is False:
                origin = "the last result"
            raise RangeError(
                f"{beyond} of the sites' values are further than {bound:.3g} from {origin},"
                f" and only {spare} can be left out, so nothing was averaged. Give a"
                f" greater `bound`, or bound={MEDIAN!r} to scale such values down"
            )
        uncounted = np.setdiff1d(range(parameters.dealers), list(members))
        return replace(progress, is_tested=True, beyond=beyond, uncounted=uncounted).unfinished()

    def _result(
        self,
        average: BoundedAverage,
        start: Arrays,
        found: float,
        opened: Arrays,
        members: Collection[int],
    ) -> Arrays:
        result = {_FOUND: np.array(found), _EXCLUDED: opened[LEFT_OUT]}
        error = average.largest_error(members)
        for name, entry in self._layout.items():
            total = np.asarray(np.add(start.get(name, 0), opened[name], dtype=np.float64))
            if error > _SMALL_ERROR and total.size and error > _SMALL_PART * abs(total).max():
                raise RangeError(
                    f"{name!r} is too small beside the rest of the value: under a bound of"
                    f" {average.bound:.3g}, its average could be off by {error:.2g}. Average it in"
                    " a call of its own, or give a `start` that is nearer, or a smaller `bound`"
                )
            result[name] = cast_to(name, total, entry)
        return result


def name_left_out(result: Arrays, parameters: Parameters) -> list[str]:
    """Return the sites that a result leaves out, and name them in the log."""
    if names := parameters.named(map(int, result.get(_EXCLUDED, ()))):
        log.warning("the average leaves out what was beyond the bound, from %s", ", ".join(names))
    return names


def in_process(
    values: Sequence[Any],
    weights: Sequence[float],
    start: Any,
    bound: object,
    parameters: Parameters,
) -> Any:
    """Return the checked average of one value for each site, with all sites in this process."""
    require_even_weights(weights)
    sites = [BoundedAveraging(leaves(v), start, bound, parameters, len(values)) for v in values]
    calls = [LibraryCall("average", None, 0, None, site.step, False) for site in sites]
    result = Run.in_process(parameters, weights).answer(*calls).latest_first[0].arrays
    name_left_out(result, parameters)
    return unflatten(untie(result), values[0])


def _choose_start(count: Arrays, members: Collection[int]) -> Arrays:
    """Go on from zero if most sites are further from the last result than from zero."""
    return _Progress(is_from_zero=2 * int(count[BEYOND]) > len(members)).unfinished()


def _is_number(bound: object) -> bool:
    return isinstance(bound, Real) and SMALLEST_BOUND <= float(bound) <= LARGEST_BOUND


def _precise(entry: Entry) -> np.dtype[Any]:
    return np.promote_types(entry.storage, np.float32)
