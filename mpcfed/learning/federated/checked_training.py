"""Federated training in which every site proves that its update is within a public bound."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from mpcfed.analysis.metrics import are_counts_usable
from mpcfed.analysis.wary_screening import WaryScreening
from mpcfed.errors import InputError
from mpcfed.jobs.aggregations import Aggregation
from mpcfed.jobs.bound import BoundSearch, is_below_median, towards_median
from mpcfed.jobs.bounded import BoundedAverage, CountBeyond
from mpcfed.jobs.checked import BEYOND, LEFT_OUT
from mpcfed.jobs.step import Step
from mpcfed.learning.federated.state import TrainingState
from mpcfed.learning.federated.training import Training, TrainingTurn
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.local.workload import Workload
from mpcfed.learning.models.weights import change_since
from mpcfed.learning.plans.liars import require_checkable
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.plans.statement import BOUND_SEARCH
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays
from mpcfed.tables.preprocessing import Preprocessing
from mpcfed.tables.schema import Schema

log = logging.getLogger("mpcfed")

# Tight bounds lie about this many deviations out, so inputs get about their usual size.
_SPREAD = 4
# Squared error diverges on large inputs. Within this, it cannot do so at a linear model's usual lr.
_REGRESSION_SPREAD = 1.4
_NO_BUFFERS = (
    "liars cannot go with a model whose buffers change in training, as {} does: a liar could"
    " choose them. In place of BatchNorm use GroupNorm, LayerNorm or track_running_stats=False"
)


class CheckedTraining(Training):
    """One site's part in training where some sites may lie.

    The sites first search for the median norm of their first updates. That is the first bound, and
    it then follows the median from round to round. Nothing else that a site says moves the model.
    """

    def __init__(self, plan: Plan, workload: Workload, parameters: Parameters, site: int) -> None:
        require_checkable(plan, workload.schema)
        for name, module in workload.model.named_modules():
            if getattr(module, "track_running_stats", False):
                raise InputError(_NO_BUFFERS.format(repr(name)))
        super().__init__(plan, workload, parameters, site)
        self._first_update: Arrays | None = None  # kept while the search lasts
        if isinstance(workload, TableWorkload):
            workload.screening = WaryScreening
            if workload.preprocessing is None:  # or else it is that of the model it starts from
                workload.preprocessing = _scaling(workload.schema)

    def _scoring_step(self, turn: TrainingTurn) -> Step | None:
        """Give up a scoring whose counts are impossible, so that a lie does not cost the model."""
        if (step := super()._scoring_step(turn)) is None:
            return None

        def give_up(_: object = None) -> TrainingState:
            log.warning(
                "the scoring of round %d is given up, since the sites' counts of held-out rows are"
                " impossible or too large to score. A site may have lied about them",
                turn.state.rounds,
            )
            return cast(TrainingState, step.if_skipped)

        def apply(opened: Arrays, members: frozenset[int]) -> TrainingState:
            state = cast(TrainingState, step.apply(opened, members))
            return state if are_counts_usable(state.figures) else give_up()

        return replace(step, apply=apply, on_overflow=give_up)

    def _training_step(self, turn: TrainingTurn) -> Step:
        if turn.state.bound is None:
            return self._search_step(turn)
        self._first_update = None
        return super()._training_step(turn)

    def _search_step(self, turn: TrainingTurn) -> Step:
        """Return the step that counts the sites whose first update is beyond the next guess."""
        search = turn.state.search or BoundSearch()

        def contribute() -> Arrays:
            self._first_update = self._first_update or self._update(turn)
            return self._first_update

        def apply(count: Arrays, members: Collection[int]) -> TrainingState:
            after = search.after(is_too_low=is_below_median(int(count[BEYOND]), len(members)))
            state = replace(turn.state, search=None if after.found else after, bound=after.found)
            return self._with_excluded(state, count)

        count = CountBeyond(search.guess, self.parameters, self.parameters.least)
        return Step(BOUND_SEARCH, count, contribute, apply, misfit_cause=self.misfit_cause)

    def _training_sum(
        self, turn: TrainingTurn, dealers: Sequence[int], least: int
    ) -> tuple[Aggregation, Callable[[], Arrays], Callable[[Arrays], Arrays]]:
        layout = {name: self._layout[name] for name in self._trained}
        bound, weights = cast(float, turn.state.bound), turn.weights
        average = BoundedAverage(layout, weights, bound, self.parameters, least, dealers)
        return average, lambda: self._update(turn), lambda opened: {**opened, **self._unchanged}

    def _update(self, turn: TrainingTurn) -> Arrays:
        update = super()._update(turn)
        for name, unchanged in self._unchanged.items():
            if not np.array_equal(update[name], unchanged):
                raise InputError(_NO_BUFFERS.format(repr(name)))
        return {name: update[name] for name in self._trained}

    @cached_property
    def _unchanged(self) -> Arrays:
        """Return what an update holds for buffers that stay as they are."""
        buffers = {n: each for n, each in self._first_weights.items() if n not in self._trained}
        return change_since(buffers, buffers)

    def _apply(
        self, turn: TrainingTurn, dealers: Sequence[int], average: Arrays, members: Collection[int]
    ) -> TrainingState:
        old = turn.state
        bound = towards_median(cast(float, old.bound), int(average[BEYOND]), len(members))
        state = super()._apply(turn, dealers, average, members)
        return self._with_excluded(replace(state, bound=bound, exclusions=old.exclusions), average)

    def _with_excluded(self, state: TrainingState, opened: Arrays) -> TrainingState:
        excluded = np.isin(np.arange(self.parameters.dealers), opened[LEFT_OUT])
        earlier = 0 if state.exclusions is None else state.exclusions
        return replace(state, excluded=excluded, exclusions=earlier + excluded.astype(np.int64))


def _scaling(schema: Schema) -> Preprocessing:
    """Return the preprocessing by the schema's public bounds, on which no site has a say."""
    if schema.classes:
        return Preprocessing.from_bounds(schema, _SPREAD)
    scaling = Preprocessing.from_bounds(schema, _REGRESSION_SPREAD, keeps_zero=False)
    scaling.scale[-1] *= _REGRESSION_SPREAD / _SPREAD  # the label's size costs no stability
    return scaling
