import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpcfed.errors import InputError
from mpcfed.tables.division import PARTITIONS, Division, by_column, column_strata, partition
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode


@given(st.sampled_from(PARTITIONS), st.integers(1, 12), st.integers(0, 60), st.booleans())
def test_every_row_is_at_one_site_and_no_site_is_empty(name, sites, spare, regression):
    random = np.random.default_rng(spare)
    labels = (
        random.normal(size=sites + spare) if regression else random.integers(0, 4, sites + spare)
    )
    parts = partition(labels, sites, name, seed=spare)
    assert len(parts) == sites
    assert min(map(len, parts)) >= 1
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))


@pytest.mark.parametrize("name", PARTITIONS)
def test_each_partition_is_what_its_name_says(name):
    labels = np.repeat(np.arange(10), 1000)
    parts = partition(labels, 10, name, seed=0)
    sizes = [len(part) for part in parts]
    commonest = np.mean([np.bincount(labels[part]).max() / len(part) for part in parts])
    assert max(sizes) > 2 * min(sizes) if "unbalanced" in name else set(sizes) == {1000}
    assert commonest > 0.25 if "skewed" in name else commonest < 0.15


def test_impossible_splits_are_refused():
    with pytest.raises(InputError, match="among 3 sites"):
        partition(np.zeros(2), 3)
    with pytest.raises(InputError, match="use balanced, "):
        partition(np.zeros(9), 3, "even")


def test_sites_by_column(table_of):
    sites = by_column(table_of("site,x\n10,1\nVA,1\n2.0,1\n va,1\n2,1\n"), "Site")
    assert [(name, rows.tolist()) for name, rows in sites.items()] == [
        ("2", [2, 4]),
        ("10", [0]),
        ("VA", [1, 3]),
    ]
    with pytest.raises(InputError, match="row 3, column 'site'"):
        by_column(table_of("site,x\na,1\n?,1\n"), "site")


def test_a_skew_by_a_column_goes_by_its_values_or_a_quantitys_deciles(table_of):
    lines = [f"{('flu', 'FLU ', 'gout', '')[n % 4]},{n / 2 if n else ''}" for n in range(101)]
    table = table_of("\n".join(["diagnosis,age", *lines]))
    assert np.bincount(column_strata(table, "diagnosis"))[[0, -1]].tolist() == [25, 25]
    assert len(set(column_strata(table, "diagnosis"))) == 3
    assert column_strata(table, "age").tolist() == [0, *np.repeat(range(1, 11), 10)]


@pytest.mark.parametrize("risk", [0.5, 0.1])
def test_sites_that_only_number_their_people_alike_are_not_refused(table_of, risk):
    def divide(labels):
        labs = {"A": ",1,1", "B": "1,,1", "C": "1,1,"}
        lines = [
            f"{n + 1},{site},50,{labs[site]},{label:d}"
            for site, own in zip(labs, labels, strict=True)
            for n, label in enumerate(own)
        ]
        table = table_of("\n".join(["pid,site,age,a,b,c,y", *lines]))
        schema = draft_schema(table, "y", ignore=["site"]).schema
        assert schema.person == "pid"
        return Division(column="site").divide(table, encode(table, schema), 0)

    labels = (np.random.default_rng(0).random((3, 60)) < risk).tolist()
    assert len(divide(labels)) == 3
    with pytest.raises(InputError, match="the sites hold different columns"):
        divide([labels[0]] * 3)
