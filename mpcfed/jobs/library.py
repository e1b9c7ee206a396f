"""A site's peer inside the caller's own program."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn, cast

from mpcfed.errors import InputError, OutOfStepError, RangeError, RunError
from mpcfed.federation.configuration import NO_PRIVACY_WITH_LIARS
from mpcfed.federation.folder import Folder
from mpcfed.jobs.calls import OWN, CallResult, CallResults, LibraryCall, MakeStep, RoundStart
from mpcfed.jobs.heap import give_back_memory
from mpcfed.jobs.job import RunSetup
from mpcfed.jobs.one_sum import is_checked, refuse_optimizer_state, total_step
from mpcfed.jobs.peer import Peer
from mpcfed.jobs.private_average import PrivateAverages, SitePrivacy
from mpcfed.jobs.runner import Run, Runner
from mpcfed.jobs.ties import tie, untie
from mpcfed.jobs.values import (
    PROGRAM_NOTE,
    as_arrays,
    copy_together,
    labels,
    layout_of,
    leaves,
    nest,
    unflatten,
)
from mpcfed.privacy.ledger import Charge
from mpcfed.protocol.state import Arrays
lazy from mpcfed.compute import Bounds
lazy from mpcfed.jobs import bounded_calls
lazy from mpcfed.jobs.computation import Computation
lazy from mpcfed.jobs.one_program import OneProgram, stored_result

# A stored run that lacks this term goes on as it began: no ties or bundles, and one result.
_RESULTS_TERM = "results"


class Federation:
    """Every site makes the same calls in the same order. They are numbered from 0.

    A value is an array, a tensor or a number, or lists, tuples and mappings of values. A result
    has its form, shapes, dtypes and devices. The run keeps the last result of each `name`.
    """

    def __init__(self, runner: Runner, run: Run, peer: Peer, privacy: SitePrivacy | None) -> None:
        self._run, self._peer, self._gate = run, peer, runner.gate
        parameters = peer.site.parameters
        self.sites = parameters.dealer_names  # those whose values are added up
        self.name = parameters.names[peer.site.index]
        self.next_call = 0
        self.left_out: list[str] = []  # the sites that failed the check of the last average
        self._private = privacy and PrivateAverages(privacy, parameters, runner.gate.ledger)
        self._must_resume = runner.restored_steps > 0
        self._next_round = 0
        self._repeat: RoundStart | None = None  # the round that `resume` found under way
        self._has_looped = False  # over `rounds`, since the last `resume`
        self._is_older_run = _RESULTS_TERM in runner.newer_terms
        self._round: int | None = None  # of the loop over `rounds`
        # What `resume` found. It answers repeated calls, since the run may go on meanwhile.
        self._resumed: CallResults | None = None
        self._lock = threading.Lock()
        self._process, self._thread = os.getpid(), threading.current_thread()

    def average[Value](
        self,
        value: Value,
        *,
        name: str | None = None,
        start: Any = None,
        bound: float | str | None = None,
    ) -> Value:
        """Return the average by the sites' weights, to within 1e-6, of the sites that are in time.

        Under `privacy`, it returns `start` plus the noised mean of the sites' clipped changes from
        `start`. That is the model from which all sites began the round, or 0 if values are changes.

        With `liars`, each site proves that its value is near `start`, or else near zero or the last
        result of this name. A `bound` that is a number is the distance from `start`, or else from
        zero. A site that is beyond the bound is left out and named, unless bound="median" has
        values scaled down instead. See docs/liars.md, also for the precision.
        """
        refuse_optimizer_state(value)
        parameters = self._peer.site.parameters
        if is_checked(parameters, bound):
            make_step: MakeStep = bounded_calls.BoundedAveraging(
                _unlabelled(value), start, bound, parameters, parameters.least
            ).step
        elif self._private:
            make_step = self._private.averaging(_unlabelled(value), start)
        elif start is None:
            make_step = self._adding(value, parameters.least)
        else:
            raise InputError(
                "`start` is for checked averages, and for private ones: give `connect` a `privacy`"
            )
        return cast(Value, self._total("average", name, make_step, value))

    def sum[Value](self, value: Value, *, name: str | None = None) -> Value:
        """Return the sum over all sites: exact for integers, and as good as float64 for reals."""
        self._refuse_under_privacy("sum")
        return cast(Value, self._total("sum", name, self._adding(value, None), value))

    def compute(
        self,
        program: Callable[[Any], Any],
        value: Any,
        bounds: Bounds = None,
        *,
        name: str | None = None,
    ) -> Any:
        """Return what the program makes of the sum over all sites, which is itself not opened.

        `bounds` are those of one site's value. If a check of the program fails, every site gets a
        RangeError, and the call counts. See docs/programs.md for what a program can do.
        """
        self._refuse_under_privacy("compute")
        _unlabelled(value)
        job = OneProgram(Computation(program, value, len(self.sites), bounds), value)
        return job.result(self._call("compute", name, lambda *_: job.only_step()))

    def resume(self, like: Any = None, **named: Any) -> tuple[int, Any]:
        """Catch up with the run, and return the next call's number and what earlier calls gave.

        `resume(model=state_dict)` gives a dict with the last result of each name so far, and the
        one named "model" in the form of that state dict. `resume(like=value)` gives the latest
        result that has the form of that value, or None if there has been no call. With no form to
        follow, a result is made of NumPy arrays. One that overflowed or failed a check is None.
        """
        if named and like is not None:
            raise InputError("give `resume` either `like` or the names of calls, and not both")
        with self._alone():
            self._peer.driver.call(until=lambda: self._peer.site.has_caught_up)
            results = CallResults.of(self._peer.state)
            _refuse_forgotten_name(results, named)
            self._resumed, self.next_call = results, results.calls
            self._must_resume = self._has_looped = False
            self._next_round, self._repeat = results.next_round, results.round_under_way
        if like is None and (named or results.named):
            return results.calls, {n: _given(r, named.get(n)) for n, r in results.named.items()}
        if not (latest := results.latest_first):
            return 0, None
        fitting = [] if like is None else [each for each in latest if _fits(each.arrays, like)]
        return results.calls, _given((fitting or latest)[0], like)

    def rounds(self, count: int) -> Iterator[int]:
        """Count from 0 to below `count`, and after `resume` from the round of the run's last call.

        The calls that the run has already made in that round return their stored results at once.
        """
        if self._round is not None or self._has_looped:
            raise InputError(
                "a run has one loop over `rounds`, so that `resume` knows where it stands. For"
                " several phases, loop over all their rounds and tell them apart by the number"
            )
        if self._must_resume:
            self._refuse(CallResults.of(self._peer.state))
        try:
            while True:
                if self._repeat and self._repeat.round < count:
                    (self._next_round, self.next_call), self._repeat = self._repeat, None
                if self._next_round >= count:
                    return
                self._round, self._next_round = self._next_round, self._next_round + 1
                yield self._round
        finally:
            self._round, self._has_looped = None, True

    def spent(self) -> float:
        """Return the epsilon of all that this site's ledger holds, at the delta in site.toml."""
        return self._gate.spent()

    def _adding(self, value: Any, least: int | None) -> MakeStep:
        """Return what makes the step of an average of at least so many sites, or of a sum."""
        items, is_new = _unlabelled(value), not self._is_older_run
        arrays, layout = as_arrays(tie(items) if least and is_new else items)
        return lambda turn, *_: replace(
            total_step(turn, arrays, layout, least, bundles=is_new), announce=True
        )

    def _total(self, kind: str, name: str | None, make_step: MakeStep, like: Any) -> Any:
        """Make a call whose result has the form of its value."""
        overflows = [RangeError("the result overflows its dtype")]

        def note(overflow: RangeError) -> Arrays:
            """A sum that overflows does so at every site, so the run can go on without it."""
            overflows.append(overflow)
            return {}

        arrays = self._call(kind, name, lambda *given: replace(make_step(*given), on_overflow=note))
        if not arrays and leaves(like):
            raise overflows[-1]
        if kind == "average" and self._peer.site.parameters.liars:
            self.left_out = bounded_calls.name_left_out(arrays, self._peer.site.parameters)
        return _in_form(CallResult(self.next_call - 1, self._round, arrays), like)

    def _call(self, kind: str, name: str | None, make_step: MakeStep) -> Arrays:
        if name is None and threading.current_thread() is not self._thread:
            raise InputError(
                "a call from another thread than the one that connected needs a `name`, or the"
                " sites could add up the values of different threads"
            )
        with self._alone():
            call = LibraryCall(
                kind, name, self.next_call, self._round, make_step, self._is_older_run
            )
            if self._must_resume:
                self._refuse(CallResults.of(self._peer.state))
            if self._resumed and self._resumed.calls <= self.next_call:
                self._resumed = None
            results = self._resumed or self._run.answer(call)
            if (arrays := call.result_in(results)) is None:
                self._refuse(results)
            self.next_call, self._repeat = self.next_call + 1, None
            return arrays

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise InputError("only the process that connected can use the federation")
        if not self._lock.acquire(blocking=False):
            raise InputError(
                "another thread is in a call. Every site makes the same calls in the same order,"
                " so they must be made one at a time"
            )
        try:
            yield
        finally:
            self._lock.release()

    def _refuse(self, results: CallResults) -> NoReturn:
        raise OutOfStepError(
            f"this is call {self.next_call}, but the run is at call {results.calls}. Go on from"
            " there with federation.resume(), or give `run` in federation.toml a new name to start"
            " anew"
        )

    def _refuse_under_privacy(self, kind: str) -> None:
        if self._private:
            raise InputError(f"`{kind}` is exact, and would void the privacy of this run")


@contextmanager
def connect(
    folder: str | os.PathLike[str],
    weight: float | None = None,
    *,
    privacy: SitePrivacy | None = None,
) -> Iterator[Federation]:
    """Join the federation that a site's folder describes. The first time, it waits for all sites.

    `weight` is the site's part in averages, usually its number of rows. The other sites see it,
    and it is fixed when the run starts. By default it is the one in site.toml, or else 1. If
    federation.toml has `liars`, it has the weights too.

    With `privacy`, every average is private and all sites weigh the same. Nothing exact is sent.
    """
    own = Folder.load(Path(folder))
    own.require_agreed_weight(weight, "the weight in `connect`")
    terms = {"use": "library", _RESULTS_TERM: "the last of each name"}
    if privacy is not None:
        if not isinstance(privacy, SitePrivacy):
            raise InputError("`privacy` must be an mpcfed.SitePrivacy")
        if own.agreement.liars:
            raise InputError(NO_PRIVACY_WITH_LIARS)
        if weight is not None:
            raise InputError("a private run takes no weight, since the other sites would see it")
        weight, terms = 1, terms | privacy.terms
    elif weight is None:
        weight = own.settings.weight or 1
    if not isinstance(weight, Real):
        raise InputError("the weight must be a number")
    setup = RunSetup(
        terms,
        float(weight),
        is_stored=True,
        defaults=[_RESULTS_TERM],
        adjustable=["privacy.noise"],  # a tighter accountant may meet the same epsilon with less
        has_free_calls=True,
    )
    with Runner(own, private=bool(privacy)) as runner, runner.join(setup) as (run, peer):
        if privacy and (cap := own.settings.epsilon_cap):
            whole = Charge(privacy.noise, 1, int(privacy.calls))
            if (total := runner.gate.spent(whole, but_for=peer.state.run)) > cap:
                raise RunError(
                    f"this run would bring this site's epsilon to {total:.3g}, past its cap of"
                    f" {cap:g} (epsilon_cap in site.toml)"
                )
        yield Federation(runner, run, peer, privacy)


def _unlabelled(value: Any) -> dict[str, Any]:
    """Return the leaves of a value that has no labelled table among them."""
    items = leaves(value)
    if labels(items):
        raise InputError(
            "a pandas table is added by position, and the sites cannot compare its labels without"
            " showing them. `reindex` it to labels that all have agreed on, and pass `to_numpy()`"
        )
    return items


def _visible(arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if not name.startswith(OWN)}


def _fits(arrays: Arrays, like: Any) -> bool:
    found = {name: (array.dtype, array.shape) for name, array in untie(_visible(arrays)).items()}
    layout = layout_of(leaves(like))
    return found == {name: (entry.storage, entry.shape) for name, entry in layout.items()}


def _refuse_forgotten_name(results: CallResults, forms: dict[str, Any]) -> None:
    """A caller who got no result for such a name would begin again from the first weights."""
    unnamed = results.by_name.get("(average)") or results.by_name.get("()")
    if not unnamed or unnamed.round == 0:  # the named call may be yet to come in the first round
        return
    for name, like in forms.items():
        if name not in results.named and like is not None and _fits(unnamed.arrays, like):
            raise InputError(
                f"the run has no result named {name!r}, but call {unnamed.number} had that form and"
                " no name. Get its result with `resume(like=...)`"
            )


def _given(result: CallResult, like: Any) -> Any:
    """Return a stored result as `resume` gives it."""
    if PROGRAM_NOTE in result.arrays:
        return stored_result(result.arrays)
    return _in_form(result, like) if result.arrays else None


def _in_form(result: CallResult, like: Any) -> Any:
    """Return a copy of a result, since the state is not the caller's to change."""
    if like is not None and not _fits(result.arrays, like):
        raise OutOfStepError(f"call {result.number} of the run had other names, shapes or dtypes")
    give_back_memory(sum(array.size for array in result.arrays.values()))
    arrays = untie(copy_together(_visible(result.arrays)))
    return nest(arrays) if like is None else unflatten(arrays, like)
