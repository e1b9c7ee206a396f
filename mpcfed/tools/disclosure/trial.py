"""A curious site's attempt to find one person, under the rule and with the rule broken."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mpcfed.jobs.statement import Statement
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.schema import Rows, Schema

NO_RULE = Rule(0)


@dataclass(frozen=True)
class Attempt:
    """`finds` makes up its tables, and returns whether the first site learns what it is after.

    That site may use all that its peer opens and its own rows. The attempt shows something only if
    it succeeds under the `broken` rule, which lacks the part that should stop it.
    """

    title: str
    finds: Callable[[Rule], bool]
    broken: Rule = NO_RULE


type Approval = Callable[[Statement], None]


@dataclass(frozen=True)
class Limit:
    """An attempt that succeeds under the whole rule, so that only an operator can stop it.

    `finds` puts each job's statement to the operator, who approves them all.
    """

    title: str
    finds: Callable[[Approval], bool]


def made_up_cohorts(
    site_of_row: np.ndarray,
    numbers: Mapping[str, np.ndarray],
    categories: Mapping[str, Sequence[str]] = {},
    persons: np.ndarray | None = None,
) -> list[Cohort]:
    """Divide made-up columns among the sites 0, 1, ... An empty text is a gap."""
    values = {name: sorted(set(cells) - {""}) for name, cells in categories.items()}
    person = None if persons is None else "person"
    schema = Schema.model_validate(
        {"numbers": list(numbers), "categories": values, "person": person}
    )
    places = [
        [listed.index(cell) if cell else -1 for cell in categories[name]]
        for name, listed in schema.categories.items()
    ]
    count = len(site_of_row)
    rows = Rows(
        np.array(list(numbers.values()), np.float64).reshape(-1, count).T,
        np.array(places, np.int32).reshape(-1, count).T,
        persons=persons,
    )
    names = [f"site-{site:04}" for site in range(site_of_row.max() + 1)]
    whole = Cohort(schema, rows, names)
    return [Cohort(schema, whole.take(site_of_row == i).rows, names, i) for i in range(len(names))]
