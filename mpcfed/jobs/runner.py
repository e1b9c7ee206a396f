"""Runs jobs in one loop: at one site on real links, or for all sites in one process."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple, Self

import mpcfed.arithmetic.kernels  # noqa: F401 - loaded now, and not while the links need serving
from mpcfed.federation.folder import Folder
from mpcfed.federation.policy import objection_to_roster
from mpcfed.jobs.gate import Gate
from mpcfed.jobs.in_process import InProcess, OnSend
from mpcfed.jobs.job import Job, RunSetup, Turn
from mpcfed.jobs.peer import Peer
from mpcfed.jobs.state import JobState
from mpcfed.jobs.step import Step
from mpcfed.protocol.machine import StoredMessage
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.site import SECURE, Site, Summation
from mpcfed.protocol.start import stored_terms
from mpcfed.protocol.state import State
from mpcfed.runtime.node import Node


class SumMethod(NamedTuple):
    """How sums are carried out. Only simulations and benchmarks use any but the default."""

    summation: Summation = SECURE
    adapt: Callable[[Step, Sequence[float]], Step] = lambda step, weights: step


SECURE_SUM = SumMethod()


class Run:
    """A run that has started. It has a gate for each site that this process holds."""

    def __init__(
        self,
        rounds: Peer | InProcess,
        gates: Sequence[Gate],
        method: SumMethod,
        objection: Callable[[], str | None] = lambda: None,
        agreed_weights: Sequence[float] | None = None,
    ) -> None:
        self.rounds, self._gates, self._method, self._objection = rounds, gates, method, objection
        self._agreed_weights = agreed_weights

    @property
    def weights(self) -> Sequence[float]:
        """Those in federation.toml if there may be liars, or else those that the sites name."""
        return self._agreed_weights or self.rounds.weights

    @classmethod
    def in_process(
        cls,
        parameters: Parameters,
        weights: Sequence[float] | None = None,
        gates: Sequence[Gate] = (),
        method: SumMethod = SECURE_SUM,
        on_send: OnSend | None = None,
    ) -> Self:
        """Start a run of all sites in this process, with no links and no storage."""
        rounds = InProcess(
            parameters, weights or [1] * parameters.dealers, method.summation, on_send
        )
        return cls(rounds, gates or [Gate() for _ in parameters.dealer_names], method)

    def turns[Known: JobState](self, *jobs: Job[Known, Any]) -> Iterator[Turn[Known]]:
        """Carry out the steps of each held site's job, and yield every turn, the last one too."""
        while True:
            turn = jobs[0].turn_at(self.rounds.state, self.weights)
            yield turn
            steps = [
                self._method.adapt(gate.admit(step, turn.shared, self._objection), turn.weights)
                for job, gate in zip(jobs, self._gates, strict=True)
                if (step := job.next_step(turn))
            ]
            if not steps:
                return
            self.rounds.round(turn.shared, *steps)

    def answer[Answer](self, *jobs: Job[Any, Answer]) -> Answer:
        """Run the jobs to their end, and return the first one's answer."""
        (last,) = deque(self.turns(*jobs), maxlen=1)
        return jobs[0].answer(last)


class Runner(Node):
    """A site's node, which runs one job after another under the site's policy.

    Unless it is for `private` jobs, a site that releases nothing exact refuses at once, before a
    table is read. Whatever is said here, the gate judges every step.
    """

    def __init__(self, folder: Folder, *, private: bool = False, simulated: bool = False) -> None:
        folder.require_role(coordinator=False)
        self.gate = Gate(None if simulated else folder)
        if not private:
            self.gate.require_exact_release()
        super().__init__(folder, simulated=simulated)
        self.newer_terms: set[str] = set()  # those that the latest run began without

    def run[Answer](self, job: Job[Any, Answer]) -> Answer:
        with self.join(job.setup) as (run, _):
            return run.answer(job)

    @contextmanager
    def join(
        self, setup: RunSetup, method: SumMethod = SECURE_SUM, *, waits_for_absent: bool = True
    ) -> Iterator[tuple[Run, Peer]]:
        """Start or resume a run with the other sites. On leaving, agree on its end and linger."""
        make_site = partial(self._make_site, setup, method.summation)
        with self.take_part(make_site, stored=setup.is_stored) as driver:
            peer = Peer(driver, self.store, setup)
            peer.start()
            objection = cache(partial(self._consent_to_exact, setup))
            yield (
                Run(peer, [self.gate], method, objection, self.folder.agreement.agreed_weights),
                peer,
            )
            peer.agree()
            peer.linger(for_absent=waits_for_absent)

    def _make_site(
        self,
        setup: RunSetup,
        summation: Summation,
        records: Sequence[StoredMessage],
        state: State | None,
    ) -> Site:
        agreement, earlier = self.folder.agreement, stored_terms(records)
        newer = set() if earlier is None else set(setup.defaults) - earlier.keys()
        self.newer_terms = newer
        terms = agreement.terms | {n: text for n, text in setup.terms.items() if n not in newer}
        adjustable = {"deadlines.silence", *setup.adjustable}
        make = partial(
            Site, adjustable=adjustable, summation=summation, retired=setup.retired.purposes
        )
        weight = 1 if agreement.liars else setup.weight  # which is then of no use to the others
        return make(agreement.parameters, self.folder.index, terms, weight, records, state)

    def _consent_to_exact(self, setup: RunSetup) -> str | None:
        """Remember the sites and the rows of an exact sum, or return the objection to the sites."""
        earlier = [*self.use_store(self.store.rosters), *setup.earlier_rosters]
        if (objection := objection_to_roster(self.folder, earlier)) is None:
            setup.before_exact()
            self.use_store(
                partial(self.store.add_roster, self.folder.agreement.parameters.dealer_names)
            )
        return objection
