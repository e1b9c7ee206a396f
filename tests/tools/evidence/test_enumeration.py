"""More settings than `mpcfed audit` has time for, and signs that the comparison can fail."""

import pytest

from mpcfed.tools.evidence.enumeration import TinyCase, compare_views, splits, two_splits
from mpcfed.tools.evidence.verdict import RefutedError


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "corrupt"),
    [
        (TinyCase("shamir-textbook", 5, sites=3, colluders=1), {2}),
        (TinyCase("additive", 3, sites=3, colluders=1), {0}),
    ],
    ids=str,
)
def test_views_are_alike_for_every_split_of_a_sum(case, corrupt):
    updates = [*splits(case, corrupt, total=0), *splits(case, corrupt, total=1)]
    assert compare_views(case, corrupt, updates)


@pytest.mark.slow
def test_views_are_alike_when_there_are_packed_secrets_and_a_spare_piece():
    case = TinyCase("shamir", 7, sites=4, colluders=1, dropouts=1)
    assert compare_views(case, {1}, two_splits(case, {1})) == 2 * 7**3


def test_one_colluder_too_many_sees_more_than_the_sum():
    case = TinyCase("shamir-textbook", 7, sites=4, colluders=1)
    with pytest.raises(RefutedError, match="more than the sum"):
        compare_views(case, {0, 1}, two_splits(case, {0, 1}))
