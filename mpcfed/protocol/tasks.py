"""Which round a task leads to, and how the sites make sure that they have the same task."""

from collections.abc import Mapping, Sequence

from mpcfed.errors import MessageError, RunError
from mpcfed.protocol.machine import Machine, StoredMessage
from mpcfed.protocol.messages import (
    CheckedTask,
    Message,
    ProgramTask,
    Task,
    differences,
    unpack_terms,
)
from mpcfed.protocol.result import DealerRound, HolderRound
from mpcfed.protocol.round import Round, RoundLike

# Plain sums need none of the kernels that these load.
lazy from mpcfed.protocol.checked_round import CheckedRound
lazy from mpcfed.protocol.program_round import ProgramRound


def make_round(site: Machine, task: Task, records: Sequence[StoredMessage]) -> RoundLike:
    """Make the round that the task asks of a site in this role."""
    if site.index not in site.parameters.holders:
        return DealerRound(site, task, records)
    among_holders = _round_among_holders(site, task, records)
    if site.parameters.named_holders:
        return HolderRound(site, among_holders, records)
    return among_holders


def is_announced(site: Machine, task: Task, announced: Mapping[int, Message]) -> bool:
    """Return whether a quorum has announced this same task, or stop the run if none can.

    A program needs every dealer, so that one with another program is named before any share.
    """
    differing = {s: t for s, t in announced.items() if isinstance(t, Task) and t != task}
    parameters, needs_all = site.parameters, needs_every_dealer(task)
    if differing and (needs_all or not parameters.can_spare(differing)):
        name, other = parameters.name(min(differing)), differing[min(differing)]
        raise RunError(f"{name} made another call: {task_differences(task, other)}", differing)
    alike = announced.keys() - differing.keys() | {site.index}
    if needs_all and any(each < parameters.dealers and each not in alike for each in site.others):
        return False
    return len(alike & parameters.holders) >= parameters.quorum


def needs_every_dealer(task: Task | None) -> bool:
    """Whether the task is a program that waits for absent sites. An optional one is skipped."""
    return isinstance(task, ProgramTask) and not task.optional


def task_differences(here: Task, there: Task) -> str:
    """Describe how two tasks differ, for an error."""
    return differences(_as_terms(here), _as_terms(there))


def _round_among_holders(site: Machine, task: Task, records: Sequence[StoredMessage]) -> Round:
    if isinstance(task, ProgramTask):
        return ProgramRound(site, task, records)
    if isinstance(task, CheckedTask):
        return CheckedRound(site, task, records)
    return Round(site, task, records)


def _as_terms(task: Task) -> dict[str, str]:
    try:
        layout = unpack_terms(task.body) if task.body else {}
    except MessageError:
        layout = {}
    program = {"program": task.program.hex()[:16]} if isinstance(task, ProgramTask) else {}
    return (layout or {"size": str(task.size)}) | {"call": task.purpose} | program
