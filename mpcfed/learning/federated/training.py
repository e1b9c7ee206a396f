"""Federated training as a series of secure sums: statistics, then training and scoring in turn."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch

from mpcfed.analysis import metrics
from mpcfed.analysis.scores import Scores
from mpcfed.errors import RunError
from mpcfed.jobs.aggregations import Aggregation, Average, Sum
from mpcfed.jobs.job import Job, Turn
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import Entry, describe, flatten
from mpcfed.learning.federated.state import NEVER, OwnMemory, TrainingState
from mpcfed.learning.local.local_work import LocalWork
from mpcfed.learning.local.workload import Gradients, Workload
from mpcfed.learning.models.weights import SharedWeights, change_since, model_digest, trainable
from mpcfed.learning.plans.plan import CUSTOM, Plan
from mpcfed.learning.strategies import parse_strategy
from mpcfed.learning.strategies.interface import Opened
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays, State

TrainingTurn = Turn[TrainingState]
# A model has diverged if its loss is above this, and this many times that of the first weights.
# Labels are scaled, so a model that has learnt nothing has a loss of about 1.
_DIVERGED = 10


class Training(Job[TrainingState, Scores | None]):
    """One site's part in training a model by a plan. The answer is the model's pooled scores."""

    state_type = TrainingState
    releases_metrics = True
    unscored: str | None = None  # why no score is reported, if none is

    def __init__(self, plan: Plan, workload: Workload, parameters: Parameters, site: int) -> None:
        self.plan, self.workload, self.parameters, self.site = plan, workload, parameters, site
        self.own_memory = OwnMemory()
        self._strategy = parse_strategy(plan.strategy)
        self._shared = SharedWeights(workload.model)
        self._first_weights = self._shared.read()
        self._trained = list(trainable(workload.model))
        self._layout = flatten(self._first_weights)[1]
        self._last_tally: tuple[object, Arrays] = None, {}
        self.terms = {f"tensor {name}": text for name, text in describe(self._layout).items()}
        self.terms["first weights"] = model_digest(workload.model.state_dict())
        self.terms["outputs"] = str(workload.classes)
        self.terms["strategy"] = repr(self._strategy)  # with its defaults
        self._layout |= dict.fromkeys(self._strategy.counts, Entry("int64", ()))

    def next_step(self, turn: TrainingTurn) -> Step | None:
        state = turn.state
        if step := self._statistics_step(turn):
            return step
        if metrics.needs_second_sum(state.metrics):
            return self._ranks_step(turn)
        if self.awaits_metrics(state):
            return self._metrics_step(turn)
        if not self.has_ended(state):
            return self._training_step(turn)
        if best := state.back_to_best():
            return self._metrics_step(replace(turn, state=best))
        return None

    def answer(self, turn: TrainingTurn) -> Scores | None:
        tally = turn.state.metrics
        return metrics.scores_of(tally) if tally and not self.unscored else None

    def load(self, turn: TrainingTurn) -> None:
        """Put the shared weights into the workload's model."""
        self._statistics_step(turn)  # which sets the preprocessing, once it is known
        self._shared.write(turn.state.model or self._first_weights)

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

    def awaits_metrics(self, state: TrainingState) -> bool:
        """Return whether a sum that scores the current model comes before any more training."""
        # They need every site, so one that has just missed a round is waited for only at the end.
        is_worth_trying = not state.missed or self.has_ended(state)
        is_due = is_worth_trying and not state.scored and self.is_scored(state)
        return is_due or metrics.needs_second_sum(state.metrics)

    def own_tally(self, turn: TrainingTurn) -> Arrays:
        """Return the shared model's results on this site's held-out rows. They stay here."""
        key = next(iter((turn.state.model or self._first_weights).values()))
        if key is not self._last_tally[0]:
            self.load(turn)
            self._last_tally = key, self.workload.tally()
        return self._last_tally[1]

    def fine_tune(self, turn: TrainingTurn) -> Scores:
        """Train the workload's model on from the shared one, on this site's rows alone."""
        workload = self.workload
        self.load(turn)
        self._seed(turn.state.rounds)
        LocalWork(self.plan, workload, workload.gradients(self.plan.fine_tune), {}).train()
        return metrics.scores_of(workload.tally())

    def require_no_divergence(self, turn: TrainingTurn) -> None:
        """Load the shared model, and refuse it if it fits far worse than an untrained one."""
        self.load(turn)
        # Noise alone can raise the loss. And a real private run may not show it, even by failing.
        limit = _DIVERGED**3 if self.plan.privacy else _DIVERGED
        if not self.releases_metrics or (loss := self.workload.training_loss()) <= limit:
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
        """Return the next sum that the scaling of the inputs needs, or None once it is known."""
        known = turn.state.statistics
        if (own_sums := self.workload.next_sums(known)) is None:
            return None
        return turn.exact_sum(
            "statistics", own_sums, lambda sums: replace(turn.state, statistics={**known, **sums})
        )

    def _metrics_step(self, turn: TrainingTurn) -> Step:
        """Return the first sum of a scoring."""
        scored = replace(turn.state, scored=True)

        def apply(tally: Arrays, _: object) -> TrainingState:
            state = replace(scored, metrics=tally)
            return state.with_best_noted() if self.plan.patience else state

        def own() -> Arrays:
            return part(self.own_tally(turn))

        part = partial(metrics.first_sum, rough=not self.has_ended(turn.state))
        layout = flatten(part(metrics.empty_tally(self.workload.classes)))[1]
        total = Sum(layout, self.parameters.sites)
        return Step("metrics", total, own, apply, optional=True, if_skipped=scored)

    def _ranks_step(self, turn: TrainingTurn) -> Step:
        """Return the second sum of a scoring. If a site misses it, the first's metrics stand."""
        state, opened = turn.state, dict(turn.state.metrics)
        is_kept = self.has_ended(state) and state.back_to_best() is None
        own = metrics.second_sum(self.own_tally(turn), opened, curves=is_kept)
        del opened["scores"]  # which marks the scoring as done
        step = turn.exact_sum("ranks", own, lambda sums: replace(state, metrics={**opened, **sums}))
        return replace(step, optional=True, if_skipped=replace(state, metrics=opened))

    def _training_step(self, turn: TrainingTurn) -> Step:
        parameters = self.parameters
        dealers = sample_sites(parameters, self.plan.sampling, turn.shared)
        least = max(parameters.colluders + 2, len(dealers) - parameters.dropouts)
        aggregation, contribute, to_average = self._training_sum(turn, dealers, least)
        return Step(
            "training",
            aggregation,
            contribute,
            lambda total, members: self._apply(turn, dealers, to_average(total), members),
            optional=len(dealers) < parameters.sites,  # if too few deal, draw again
            misfit_cause="the weights have grown huge, as when training diverges: try a lower `lr`",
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
        steps = plan.epochs * math.ceil(workload.rows / plan.batch_size)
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
            old.statistics, model, memory, old.rounds + 1, missed, member_in, best=old.best
        )


def sample_sites(parameters: Parameters, fraction: float, state: State) -> list[int]:
    """Return the sites that train in this round, by a public draw from the run id and the round."""
    count = max(math.ceil(round(fraction * parameters.sites, 9)), parameters.colluders + 2)
    if count >= parameters.sites:
        return list(range(parameters.sites))

    def lot(site: int) -> bytes:
        return hashlib.sha256(state.run + f"sampling {state.round} {site}".encode()).digest()

    return sorted(sorted(range(parameters.sites), key=lot)[:count])
