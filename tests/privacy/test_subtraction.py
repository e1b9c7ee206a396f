import itertools

import numpy as np
import pytest

from mpcfed.analysis.stats.frequencies import count_cells
from mpcfed.analysis.stats.strata import Strata
from mpcfed.jobs.script import Scripted
from mpcfed.privacy.disclosure import Rule
from mpcfed.tools.disclosure.watching import watch

SITES, COLUMNS, CATEGORIES, GROUPS = 4, 40, 4, 3


@pytest.mark.parametrize("by_site", [False, True])
def test_no_sum_that_follows_from_a_table_and_its_totals_is_of_too_few_people(by_site):
    """Every set of hidden cells is tried against the span of all that a site knows."""
    draw = np.random.default_rng(0)
    groups = SITES if by_site else GROUPS
    sizes = np.array([0, 1, 30])  # of a cell at one site
    chances = [0.06, 0.06, 0.88] if by_site else [0.3, 0.2, 0.5]
    people = draw.choice(sizes, (SITES, COLUMNS, CATEGORIES, groups), p=chances)
    if by_site:
        people *= np.eye(SITES, dtype=int)[:, None, None, :]

    def job(own):
        group_of_row = np.repeat(np.arange(groups), 200)
        codes = np.full((COLUMNS, groups, 200), -1)
        for column, group in np.ndindex(COLUMNS, groups):
            cells = np.repeat(np.arange(CATEGORIES), own[column, :, group])
            codes[column, group, : len(cells)] = cells
        strata = Strata(Rule(), None, group_of_row, groups, by_site=by_site)
        allowed = np.ones((1 + groups, COLUMNS), bool)
        return Scripted(
            count_cells(strata, lambda i: codes[i].ravel(), [CATEGORIES] * COLUMNS, allowed)
        )

    tables, protected = watch([job(own) for own in people]).answer, 0
    for column, table in enumerate(tables):
        true, hidden = people[:, column], np.isnan(table[1:].T)
        assert (true.sum(axis=0) == table[1:].T)[~hidden].all()
        for site in range(SITES):
            unknown = hidden & (np.arange(groups) != site) if by_site else hidden
            category, group = np.nonzero(unknown)
            if not 0 < len(group) <= 12:
                continue
            totals = [group == each for each in range(groups)]
            totals += [category == each for each in np.flatnonzero(~np.isnan(table[0]))]
            known = np.array(totals, float)
            sets = np.array(list(itertools.product([0, 1], repeat=len(group))))
            follow = sets[np.isclose(sets @ np.linalg.pinv(known) @ known, sets).all(axis=1)]
            others = (true.sum(axis=0) - true[site])[unknown]
            # A group's whole count is judged by itself, so only a set within several may fail here.
            small = [each for each in follow if 0 < each @ others < 5]
            whole = (true.sum(axis=0) - true[site]).sum(axis=0)
            assert all((whole[group[each > 0]] < 5).any() for each in small)
            protected += ((others > 0) & (others < 5)).sum()
    assert protected > 20
    assert np.isnan(tables).mean() < 0.7
