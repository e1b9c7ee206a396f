"""The sums that training made before there was a disclosure rule, which stored runs may hold."""

from mpcfed.jobs.job import RetiredSums
from mpcfed.learning.federated.state import TrainingState
from mpcfed.protocol.state import Arrays, digest_arrays


def _could_lead(earlier: Arrays, later: Arrays) -> bool:
    """Return whether the later state adds only figures, which any site could sway by its dealing.

    A scoring may also have noted the model as the best, or gone back to the best one.
    """
    before, after = map(TrainingState.from_arrays, (earlier, later))
    lasting = "statistics/", "memory/", "rounds", "missed", "member in"
    kept = {name: array for name, array in earlier.items() if name.startswith(lasting)}
    added = {name for name in later.keys() - kept if name.startswith(lasting[1:])}
    is_kept = digest_arrays(kept) == digest_arrays({n: later[n] for n in later.keys() & kept})
    return is_kept and not added and _models(after) <= _models(before)


def _models(state: TrainingState) -> set[bytes]:
    return {digest_arrays(each.model) for each in (state, state.best) if each}


RETIRED = RetiredSums(("statistics", "metrics", "ranks"), _could_lead)
