"""Which groups have enough events for a curve, and which counts of rows and events may open."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpcfed.analysis.regression import factors, screening
from mpcfed.analysis.survival.follow_up import FollowUp, People
from mpcfed.errors import InputError
from mpcfed.jobs.script import Ask, Script
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.names import quoted

EVERYONE = "all"  # the one group that there is without --by
MOST_GROUPS = 30  # that have enough events
_MOST_ROWS = 2**31

GROUPS = "groups"
OPENED = {
    GROUPS: (
        "The sites learn whether there are enough events, in all and in each group, and whether the"
        " numbers of events may be given."
    )
}


@dataclass(frozen=True)
class GroupCounts:
    rows: int
    left_out: int
    shown: Sequence[int]  # the places of the groups that have enough events
    # These are None if they, or what follows from them by subtraction, would show a few people.
    events: int | None
    of_shown: Sequence[Sequence[int]] | None  # each one's rows and events


def read_groups(
    cohort: Cohort, column: str | None, rule: Rule
) -> Script[tuple[Sequence[str], np.ndarray]]:
    """Return the groups' names, and each row's place among them. The column has no gaps."""
    if column is None:
        return [EVERYONE], np.zeros(len(cohort), np.int64)
    if not cohort.is_numeric(column):
        return factors.categories_of(cohort, column)
    values, known = cohort.numbers(column), factors.known_levels(cohort, column)
    levels, has_others = yield from screening.find_levels(
        rule, column, values, known, cohort.persons
    )
    return factors.number_levels(values, levels.tolist(), has_others)


def count_groups(
    rows: FollowUp, column: str | None, count: int, left_out: int, people: People
) -> Script[GroupCounts]:
    """Count the rows, or raise InputError if there are too few events for any figure."""
    rule, persons = people.rule, rows.persons
    own = {
        "all": rule.tally_rows(rows.events, persons),
        "each": rule.tally_cells(np.where(rows.events, rows.groups, -1), count, persons),
    }
    opened = yield Ask(GROUPS, lambda total: {n: people.enough(t) for n, t in total.items()}, own)
    if not opened["all"]:
        raise InputError(
            f"too few people have an event for any figure to be given. At least"
            f" {max(rule.smallest, 1)} are needed {'at' if people.by_site else 'outside any'} one"
            " site, among the rows that have all the columns"
        )
    if len(shown := np.flatnonzero(opened["each"])) > MOST_GROUPS:
        raise InputError(
            f"--by takes at most {MOST_GROUPS} groups, and {quoted(column or '')} has {len(shown)}."
            " Join some, as with --derive and cut()"
        )
    members = rows.groups[:, None] == shown
    rest = ~members.any(axis=1)
    implied = np.column_stack([members & ~rows.events[:, None], rest & rows.events])
    own = {
        "implied": rule.tally_rows(np.column_stack([implied, rest & ~rows.events]), persons),
        "totals": np.array([len(rest), left_out, rows.events.sum()]),
        "of shown": np.stack([members.sum(axis=0), members[rows.events].sum(axis=0)], axis=1),
    }

    def program(total: Any) -> dict[str, Any]:
        passes, (used, unused, events) = people.empty_or_enough(total["implied"]), total["totals"]
        counts = {"events": events, "of shown": total["of shown"]}
        return {"rows": used, "left out": unused} | {n: passes.all() * c for n, c in counts.items()}

    opened = yield Ask(GROUPS, program, own, dict.fromkeys(("totals", "of shown"), (0, _MOST_ROWS)))
    events = int(opened["events"]) or None
    of_shown = opened["of shown"].tolist() if events else None
    return GroupCounts(
        int(opened["rows"]), int(opened["left out"]), shown.tolist(), events, of_shown
    )
