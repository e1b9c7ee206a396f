import numpy as np
import pytest

import mpcfed
from mpcfed.privacy.disclosure import Rule

RULE = Rule()


def spread_verdicts(columns, persons=None, rule=RULE):
    persons = persons or [None] * len(columns)
    tallies = [
        rule.tally_spread(np.array(c, float), p) for c, p in zip(columns, persons, strict=True)
    ]
    return mpcfed.secure_compute(rule.no_dominant_person, tallies)


@pytest.mark.parametrize(("sites", "smallest"), [(3, 5), (4, 1), (10, 5), (18, 3), (3, 11), (3, 0)])
def test_enough_people_are_those_outside_the_largest_site(sites, smallest):
    rule, random = Rule(smallest), np.random.default_rng(sites)
    people = random.integers(0, smallest + 3, (sites, 200))
    people *= random.random(people.shape) < 2.5 / sites

    def verdicts(tallies):
        return rule.enough(tallies), rule.empty_or_enough(tallies), rule.own_figure(tallies)

    enough, rest, own = mpcfed.secure_compute(verdicts, map(rule.tally, people))
    expected = people.sum(axis=0) - people.max(axis=0) >= smallest
    assert expected.any()
    assert not smallest or not expected.all()
    assert (enough == expected).all()
    assert (rest == expected | ~people.any(axis=0)).all()
    assert (own == (people.max(axis=0) >= smallest)).all()


def test_a_person_with_many_rows_counts_once():
    persons, cells = np.array([7, 7, 7, 7, 7, -2, 9]), np.array([0, 0, 0, 0, 1, 1, -1])
    assert RULE.tally_cells(cells, 3, persons).sum(axis=1).tolist() == [1, 2, 0]
    assert RULE.tally_cells(cells, 3, None).sum(axis=1).tolist() == [4, 2, 0]
    members = cells[:, None] == np.arange(3)
    assert RULE.tally_rows(members, persons).sum(axis=1).tolist() == [1, 2, 0]


def test_dominance_follows_its_definition_at_every_scale():
    random = np.random.default_rng(0)
    scales = 10.0 ** random.uniform(-15, 13, 150)
    columns = random.lognormal(0, random.uniform(0, 3, 150), (4, 15, 150)) * scales
    columns[random.random(columns.shape) < random.random(150) ** 2] = 0
    apart = np.abs(columns - np.median(columns, axis=1, keepdims=True))

    def enough_within(factor):
        people = ((apart > 0) & (apart * factor >= apart.max(axis=(0, 1)))).sum(axis=1)
        return people.sum(axis=0) - people.max(axis=0) >= 5

    verdicts = spread_verdicts(list(columns))
    assert 20 < verdicts.sum() < 130
    assert not (verdicts & ~enough_within(16)).any()
    assert not (~verdicts & enough_within(8)).any()


def test_no_invented_rows_and_no_small_site_let_an_outlier_through():
    usual = np.arange(40.0)
    assert spread_verdicts([usual, usual, usual])
    assert not spread_verdicts([usual, [*usual, 1e7], usual])
    assert not spread_verdicts([[*usual, *[1e7] * 30], [*usual, 1e7], usual])
    assert not spread_verdicts([usual, [*usual, -1e7, -1e7], usual])
    assert not spread_verdicts([usual, usual, usual, [1e7]])
    assert spread_verdicts([usual, usual, usual, [20], [], [np.nan]])
    assert spread_verdicts([usual, [*usual, 1e7], usual], rule=Rule(0))


def test_one_persons_many_rows_neither_hide_nor_make_a_spread():
    usual, ids = np.arange(40.0), np.arange(40)
    frequent = np.array([*ids, *[99] * 50])
    assert not spread_verdicts([usual, [*usual, *[1e7] * 50], usual], [ids, frequent, ids])
    visits = np.repeat(ids, ids % 7 + 1)
    assert not spread_verdicts([np.full(len(visits), 0.1)] * 3, [visits] * 3)
