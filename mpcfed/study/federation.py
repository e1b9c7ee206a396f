"""The jobs of all sites in one process, through the real state machines."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mpcfed.arithmetic.fixed_point import FixedPoint
from mpcfed.jobs.aggregations import Average
from mpcfed.jobs.in_process import InProcess
from mpcfed.jobs.step import Step
from mpcfed.learning.federated.training import Job
from mpcfed.protocol.messages import Message, encode
from mpcfed.protocol.site import SECURE
from mpcfed.protocol.state import State
from mpcfed.simulation.loopback import PLAIN
from mpcfed.simulation.plain import PLAIN_SUMMATION, plain_step
from mpcfed.study.tasks import Scale


class ScaledAverage(Average):
    """Each site's weighted change is rounded at the given scale, however coarse that is."""

    def __init__(self, usual: Average, weights: Sequence[float], scale: Scale) -> None:
        super().__init__(usual.layout, weights, usual.least, usual.field, usual.dealers)
        terms = len(self.dealers)
        self._codec = FixedPoint(self.field, scale.precision, scale.base, terms, total_weight=1)


class Federation(InProcess):
    def __init__(
        self, jobs: Sequence[Job], weights: list[float], protocol: str, scale: Scale | None
    ) -> None:
        self._jobs, self._weights, self._scale = jobs, weights, scale
        self._is_plain, self._sent_bytes = protocol == PLAIN, 0
        super().__init__(jobs[0].parameters, PLAIN_SUMMATION if self._is_plain else SECURE)

    @property
    def sent_bytes_per_site(self) -> int:
        return math.ceil(self._sent_bytes / len(self.sites))

    def states(self) -> Iterator[State]:
        """Run the jobs to their end."""
        while True:
            yield self.state
            steps = [job.next_step(self.state, self._weights) for job in self._jobs]
            if steps[0] is None:
                return
            self.round([self._adapt(step) for step in steps if step])

    def _adapt(self, step: Step) -> Step:
        if self._is_plain:
            return plain_step(step, self._weights)
        if self._scale and isinstance(step.aggregation, Average):
            scaled = ScaledAverage(step.aggregation, self._weights, self._scale)
            return replace(step, aggregation=scaled)
        return step

    def _deliver(self, sender: int, recipients: list[int], message: Message) -> None:
        if sender < len(self.sites):
            self._sent_bytes += len(recipients) * sum(map(len, encode(message)))
        super()._deliver(sender, recipients, message)
