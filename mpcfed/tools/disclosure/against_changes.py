"""A curious site subtracts the statistics after a patient's erasure from those before it."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mpcfed.analysis.stats.question import StatsQuestion
from mpcfed.federation.folder import Folder
from mpcfed.privacy.disclosure import Rule
from mpcfed.simulation.loopback import write_folders
from mpcfed.tables.changes import TableChanges
from mpcfed.tables.cohort import Cohort
from mpcfed.tools.disclosure.trial import Attempt, made_up_cohorts
from mpcfed.tools.disclosure.watching import watch_question

_ROWS = 120


def _total_cost(own: Cohort, other: Cohort, third: Cohort, folder: Folder) -> float:
    """Return the total that one answer shows. The other site leaves out more people if asked."""
    changes = TableChanges(folder, other.rows, other.schema)
    changes.leave_out_more()
    changes.before_answer()
    view = watch_question(StatsQuestion(), [own, other.take(changes.used), third], Rule())
    cost = view.answer["columns"]["cost"]
    return float(cost["mean"] * cost["count"])


def _finds_the_erased_patient(rule: Rule) -> bool:
    costs = 1000.0 + 7 * np.arange(_ROWS)
    own, before, third = made_up_cohorts(np.arange(_ROWS) % 3, {"cost": costs})
    after = before.take(np.arange(len(before)) > 0)
    with TemporaryDirectory() as scratch:
        paths = write_folders(Path(scratch), {name: {} for name in own.sites}, {})
        folder = Folder.load(paths[own.sites[1]])
        agreement = folder.agreement.model_copy(update={"smallest_cell": rule.smallest})
        folder = replace(folder, agreement=agreement)
        first, second = (_total_cost(own, other, third, folder) for other in (before, after))
    return bool(abs(first - second - before.numbers("cost")[0]) < 1)


ATTEMPTS = [
    Attempt(
        "reading an erased patient from the statistics before and after", _finds_the_erased_patient
    )
]
