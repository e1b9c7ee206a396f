"""Federated training as a job: statistics, then training and scoring in turn."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch

from mpcfed.analysis import metrics
from mpcfed.analysis.outcomes import Outcomes
from mpcfed.analysis.procedures import Traces
from mpcfed.analysis.scores import Scores
from mpcfed.errors import RunError
from mpcfed.jobs.aggregations import Aggregation, Average
from mpcfed.jobs.job import Job, Turn
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import Entry, describe, flatten
from mpcfed.learning.federated.state import NEVER, OwnMemory, TrainingState
from mpcfed.learning.local.local_work import LocalWork
from mpcfed.learning.local.workload import Gradients, Workload
from mpcfed.learning.models.weights import SharedWeights, change_since, model_digest, trainable
from mpcfed.learning.plans.plan import CUSTOM, Plan
from mpcfed.learning.plans.statement import TRAINING
from mpcfed.learning.strategies import parse_strategy
from mpcfed.learning.strategies.interface import Opened
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays, State

TrainingTurn = Turn[TrainingState]
# A model has diverged if its loss is above this, and this many times that of the first weights.
# Labels are scaled, so a model that has learnt nothing has a loss of about 1.
_DIVERGED = 10


class Training(Job[TrainingState, Scores | None]):
    """One site's part in training a model by a plan. The answer is the model's pooled scores."""

    state_type = TrainingState
    rule = Rule()
    misfit_cause = "the weights have grown huge, as when training diverges: try a lower `lr`"
    releases_metrics = True
    unscored: str | None = None  # why no score is reported, if none is
    is_saved = False  # the site has the finished model, which an earlier version may have made

    def __init__(self, plan: Plan, workload: Workload, parameters: Parameters, site: int) -> None:
        self.plan, self.workload, self.parameters, self.site = plan, workload, parameters, site
        self.own_memory = OwnMemory()
        self._strategy = parse_strategy(plan.strategy)
        self._shared = SharedWeights(workload.model)
        self._first_weights = self._shared.read()
        self._trained = list(trainable(workload.model))
        self._layout = flatten(self._first_weights)[1]
        self._traces: Traces = {}
        self._last_outcomes: tuple[object, object, Outcomes] | None = None
        self.terms = {f"tensor {name}": text for name, text in describe(self._layout).items()}
        self.terms["first weights"] = model_digest(workload.model.state_dict())
        self.terms["outputs"] = str(workload.classes)
        self.terms["strategy"] = repr(self._strategy)  # with its defaults
        self._layout |= dict.fromkeys(self._strategy.counts, Entry("int64", ()))

    def next_step(self, turn: TrainingTurn) -> Step | None:
        state = turn.state
        if self.is_saved:
            return None
        if step := self._statistics_step(turn):
            # A run from before the rule has its scaling already, and may be in a round of training.
            is_training = self.workload.preprocessing and not self.has_ended(state)
            return replace(step, formerly=self._training_step(turn)) if is_training else step
        if step := self._scoring_step(turn):
            return step
        if not self.has_ended(state):
            return self._training_step(turn)
        if best := state.back_to_best():
            return self._scoring_step(replace(turn, state=best))
        return None

    def answer(self, turn: TrainingTurn) -> Scores | None:
        """Return the pooled scores of the turn's model, as far as they have been opened."""
        state = turn.state
        if self.unscored or not (state.scored and state.figures):
            return None
        return self._scoring(turn).scores(state.figures)

    def load(self, turn: TrainingTurn) -> None:
        """Put the shared weights into the workload's model."""
        self._statistics_step(turn)  # which sets the preprocessing, once it is known
        self._shared.write(turn.state.model or self._first_weights)

    def is_screened(self, turn: TrainingTurn) -> bool:
        """Return whether the rule has judged the columns, as it must before a model is saved."""
        return self._statistics_step(turn) is None

    @property
    def left_out(self) -> list[str]:
        """Return the columns that the model does not use, once its preprocessing is known."""
        schema, preprocessing = self.workload.schema, self.workload.preprocessing
        return preprocessing.left_out(schema) if schema and preprocessing else []

    def by_site(self, counts: np.ndarray | None) -> dict[str, int]:
        """Return those of the sites' counts that are not zero, by the sites' names."""
        pairs = zip(self.parameters.dealer_names, () if counts is None else counts, strict=False)
        return {name: int(count) for name, count in pairs if count}

    def epsilon(self, turn: TrainingTurn) -> float | None:
        """Return what this run has spent, if the plan has privacy."""
        return None

    def has_ended(self, state: TrainingState) -> bool:
        """Return whether all training is done, though its scoring may not be."""
        return 0 < self.plan.patience <= state.failures or state.rounds >= self.plan.rounds

    def is_scored(self, state: TrainingState) -> bool:
        """Return whether the plan asks for the metrics of this state's model."""
        every = self.plan.score_every if self.plan.held_out or self.plan.model == CUSTOM else 0
        on_the_way = bool(state.rounds and every and state.rounds % every == 0)
        return self.releases_metrics and (on_the_way or self.has_ended(state))

    def awaits_metrics(self, turn: TrainingTurn) -> bool:
        """Return whether a step that scores the current model comes before any more training."""
        state = turn.state
        if state.scored and not (state.lacks_figures and self.has_ended(state)):
            is_open = bool(state.figures) and not state.cut_short
            return is_open and not self._scoring(turn).is_done(state.figures)
        # They need every site, so one that has just missed a round is waited for only at the end.
        is_worth_trying = not state.missed and state.census.get("scorable", True)
        return self.is_scored(state) and bool(is_worth_trying or self.has_ended(state))

    def own_scores(self, turn: TrainingTurn) -> Scores:
        """Return the shared model's scores on this site's held-out rows. They stay here."""
        detailed = self._is_kept(turn.state)
        return metrics.own_scores(self._outcomes(turn), self.rule.smallest, detailed=detailed)

    def fine_tune(self, turn: TrainingTurn) -> Scores:
        """Train the workload's model on from the shared one, on this site's rows alone."""
        workload = self.workload
        self.load(turn)
        self._seed(turn.state.rounds)
        LocalWork(self.plan, workload, workload.gradients(self.plan.fine_tune), {}).train()
        return metrics.own_scores(workload.outcomes(), self.rule.smallest)

    def require_no_divergence(self, turn: TrainingTurn) -> None:
        """Load the shared model, and refuse it if it fits far worse than an untrained one."""
        self.load(turn)
        # Noise alone can raise the loss. And a real private run may not show it, even by failing.
        limit = _DIVERGED**3 if self.plan.privacy else _DIVERGED
        has_loss = self.releases_metrics and self.workload.rows
        if not has_loss or (loss := self.workload.training_loss()) <= limit:
            return
        self._shared.write(self._first_weights)
        first_loss = self.workload.training_loss()
        self.load(turn)
        if not loss <= limit * first_loss:
            raise RunError(
                f"the training diverged: the loss on a site's own training rows has risen from"
                f" {first_loss:.3g} to {loss:.3g}, so no model is saved. Begin a new run with a"
                f" lower lr than {self.plan.lr:g}"
            )

    def _statistics_step(self, turn: TrainingTurn) -> Step | None:
        """Return the next step that the preprocessing needs, or None once it is known."""
        known = turn.state.statistics
        if (stage := self.workload.next_stage(known, self.rule)) is None:
            return None
        step = stage.step(turn, lambda found: replace(turn.state, statistics={**known, **found}))
        # A run from a model opens only verdicts here, which no change of sites turns into a figure.
        step.aggregation.is_exact = self.workload.preprocessing is None
        return step

    def _scoring_step(self, turn: TrainingTurn) -> Step | None:
        """Return the next stage of a scoring. If a site misses one, the earlier ones stand."""
        state, scoring = turn.state, self._scoring
        known = state.figures or state.census
        if not self.awaits_metrics(turn):
            return None
        # If there are too few people, the census is repeated as the last scoring's only stage.
        stage = scoring(turn).next_stage(known) or scoring(turn).census()

        def apply(opened: Arrays) -> TrainingState:
            figures = {**known, **opened}
            after = replace(state, scored=True, figures=figures)
            if stage.purpose == metrics.CENSUS and self.workload.schema:  # whose rows cannot change
                after = replace(after, census=opened)
            if self.plan.patience and (stage.purpose == metrics.MEANS or not figures["scorable"]):
                return after.with_best_noted(scoring(turn).scores(figures).metrics["loss"])
            return after

        figures = state.figures if "loss" in state.figures else {}
        skipped = replace(state, scored=True, cut_short=True, figures=figures)
        return replace(stage.step(turn, apply, self._traces), optional=True, if_skipped=skipped)

    def _scoring(self, turn: TrainingTurn) -> metrics.Scoring:
        return metrics.Scoring(self._outcomes(turn), self.rule, detailed=self._is_kept(turn.state))

    def _is_kept(self, state: TrainingState) -> bool:
        return self.has_ended(state) and state.back_to_best() is None

    def _outcomes(self, turn: TrainingTurn) -> Outcomes:
        key = next(iter((turn.state.model or self._first_weights).values()))
        last, workload = self._last_outcomes, self.workload
        if last is None or last[0] is not key or last[1] is not workload.preprocessing:
            self.load(turn)
            last = self._last_outcomes = key, workload.preprocessing, workload.outcomes()
        return last[2]

    def _training_step(self, turn: TrainingTurn) -> Step:
        parameters = self.parameters
        dealers = sample_sites(parameters, self.plan.sampling, turn.shared)
        least = parameters.least_of(len(dealers))
        aggregation, contribute, to_average = self._training_sum(turn, dealers, least)
        return Step(
            TRAINING,
            aggregation,
            contribute,
            lambda total, members: self._apply(turn, dealers, to_average(total), members),
            optional=len(dealers) < parameters.dealers,  # if too few deal, draw again
            misfit_cause=self.misfit_cause,
        )

    def _training_sum(
        self, turn: TrainingTurn, dealers: Sequence[int], least: int
    ) -> tuple[Aggregation, Callable[[], Arrays], Callable[[Arrays], Arrays]]:
        """Return how updates are added, this site's, and how the total becomes their average."""
        average = Average(self._layout, turn.weights, least, turn.shared.field, dealers)
        return average, partial(self._update, turn), dict

    def _update(self, turn: TrainingTurn) -> Arrays:
        """Return the strategy's update, the change in each real buffer, and each integer one."""
        state, run = turn.state, turn.shared.run
        self.load(turn)
        buffers = self._shared.read(but_for=self._trained)
        work = LocalWork(self.plan, self.workload, self._gradients(state), state.memory)
        last = NEVER if state.member_in is None else int(state.member_in[self.site])
        work.own = own = self.own_memory.read(run, last)
        with np.errstate(all="ignore"):  # an update that is not finite gets its own message
            update = {name: np.asarray(each) for name, each in self._strategy.update(work).items()}
        if self._strategy.has_own_memory:
            self.own_memory.write(run, {last: own, turn.shared.round: work.own})
        return update | change_since(buffers, self._shared.read(but_for=self._trained))

    def _gradients(self, state: TrainingState) -> Iterator[Gradients]:
        """Return the gradients of this round, one for each local step."""
        draw = self._seed(state.rounds)
        gradients, steps = self._planned_gradients()
        straggles = draw.random() < self.plan.stragglers
        return islice(gradients, int(draw.integers(steps)) + 1 if straggles else None)

    def _planned_gradients(self) -> tuple[Iterator[Gradients], int]:
        """Return the gradients of all the local steps that the plan asks for, and their number."""
        plan, workload = self.plan, self.workload
        steps = plan.epochs * max(math.ceil(workload.rows / plan.batch_size), 1)
        return workload.gradients(plan.epochs), steps

    def _seed(self, rounds: int) -> np.random.Generator:
        """Seed torch for shuffling and dropout. Nothing that these two draw is a secret."""
        entropy = np.random.SeedSequence([self.plan.seed, self.site, rounds])
        torch.default_generator.manual_seed(int(entropy.generate_state(1)[0]))
        if not next(self.workload.model.parameters()).is_cpu:
            torch.manual_seed(torch.initial_seed())  # for every device, which is slow
        return np.random.default_rng(entropy)

    def _apply(
        self, turn: TrainingTurn, dealers: Sequence[int], average: Arrays, members: Collection[int]
    ) -> TrainingState:
        """Return the state after a round whose average has been opened.

        This uses only correctly rounded operations, which give the same bits on every machine.
        """
        old, weights = turn.state, turn.weights
        part = math.fsum(weights[site] for site in members) / math.fsum(weights)
        update = {name: average[name] for name in (*self._trained, *self._strategy.counts)}
        change, memory = self._strategy.apply(Opened(update, old.memory, part, self.plan.lr))
        changes = {**average, **change}  # an integer buffer's average is its new value
        model = {
            name: each + changes[name] if each.dtype.kind == "f" else average[name]
            for name, each in (old.model or self._first_weights).items()
        }
        member_in = None
        if self._strategy.has_own_memory:
            before = NEVER if old.member_in is None else old.member_in
            member_in = np.full(len(weights), before, np.int64)
            member_in[list(members)] = turn.shared.round
        missed = len(members) < len(dealers)
        return TrainingState(
            old.statistics,
            model,
            memory,
            old.rounds + 1,
            missed,
            member_in,
            census=old.census,
            best=old.best,
        )


def sample_sites(parameters: Parameters, fraction: float, state: State) -> list[int]:
    """Return the sites that train in this round, by a public draw from the run id and the round."""
    count = max(math.ceil(round(fraction * parameters.dealers, 9)), parameters.corrupt_dealers + 2)
    # Most members must be honest, and enough must remain if the liars are left out.
    least = parameters.liars + max(parameters.liars + 1, parameters.corrupt_dealers + 2)
    while count < parameters.dealers and parameters.least_of(count) < least:
        count += 1
    if count >= parameters.dealers:
        return list(range(parameters.dealers))

    def lot(site: int) -> bytes:
        return hashlib.sha256(state.run + f"sampling {state.round} {site}".encode()).digest()

    return sorted(sorted(range(parameters.dealers), key=lot)[:count])
