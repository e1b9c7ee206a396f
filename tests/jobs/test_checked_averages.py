"""The library's average in a federation with liars."""

import math
from dataclasses import replace

import numpy as np
import pytest

import mpcfed
from mpcfed.errors import InputError, RangeError
from mpcfed.jobs.bounded import CountBeyond
from mpcfed.jobs.bounded_calls import BoundedAveraging, name_left_out
from mpcfed.jobs.calls import LibraryCall
from mpcfed.jobs.one_sum import numbered_sites
from mpcfed.jobs.runner import Run
from mpcfed.jobs.values import LONE
from tests.helpers import in_threads, library_folders

DRAW = np.random.default_rng(0)
MODEL = DRAW.normal(size=300)
VALUES = MODEL + DRAW.normal(size=(5, 300)) * 0.01


@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
def test_with_no_liar_the_average_is_true_at_any_scale(scale):
    values = [{"w": each * scale, "b": np.float32(each[0] * scale)} for each in VALUES]
    result = mpcfed.secure_average(values, [1, 2, 3, 4, 5], liars=1)
    expected = np.average(VALUES, 0, [1, 2, 3, 4, 5])
    np.testing.assert_allclose(result["w"] / scale, expected, rtol=0, atol=1e-5)
    assert result["b"].dtype == np.float32


@pytest.mark.parametrize("options", [{}, {"bound": 30}, {"start": MODEL}])
def test_a_value_far_beyond_the_others_is_left_out_and_named(options, caplog):
    far = VALUES[4] + (0.1 if "start" in options else 100)
    result = mpcfed.secure_average([*VALUES[:4], far], liars=1, **options)
    np.testing.assert_allclose(result, VALUES[:4].mean(0), rtol=0, atol=1e-5)
    assert "beyond the bound, from site 4" in caplog.text


def test_only_on_request_are_values_scaled_down_or_taken_at_their_word():
    values = [1.0, 1.0, 1.0, 100.0]
    assert 1 <= mpcfed.secure_average(values, liars=1, bound="median") <= (3 + 1.5) / 4
    assert mpcfed.secure_average(values, liars=1, bound=math.inf) == pytest.approx(25.75)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        ([1.0, 1.0, 100.0], {}, "only 0 can be left out"),
        (
            [1.0, 1.0, 1.0, 9.0, 9.0],
            {"bound": 2},
            "2 of the sites' values are further than 2 from zero",
        ),
        ([{"rows": 1e6, "loss": 0.3}] * 3, {}, "'loss' is too small beside the rest"),
        ([1.0, 1.0, math.nan], {}, "site 2, a value is NaN"),
        ([1, 2, 3], {}, "real numbers only"),
        ([1.0] * 3, {"bound": "tight"}, "`bound` is a norm"),
        ([1.0] * 3, {"bound": -1}, "`bound` is a norm"),
        ([1.0] * 3, {"weights": [1, 1, 1e5]}, "at most 10,000 times"),
        ([1.0] * 3, {"protocol": "additive"}, "shamir only"),
        ([1.0] * 3, {"liars": 2}, "liars must be from 0 to 1"),
        ([1.0] * 3, {"liars": 0, "bound": 1}, "`bound` goes with liars"),
    ],
)
def test_what_cannot_be_averaged_truly_is_refused(values, options, cause):
    with pytest.raises(InputError, match=cause):
        mpcfed.secure_average(values, **{"liars": 1} | options)


@pytest.mark.slow
def average_with_latecomers(values, latecomers=()):
    """Return the result, whom it names, and how many members its last round has needed."""
    parameters, needed = numbered_sites(len(values), "shamir", 1), []

    def call(site):
        averaging = BoundedAveraging({LONE: values[site]}, None, None, parameters, parameters.least)

        def make_step(*given):
            step = averaging.step(*given)
            needed.append(step.aggregation.least)
            is_late = site in latecomers and isinstance(step.aggregation, CountBeyond)
            # In one process, a site that has to sit out would raise its error.
            sits_out = is_late or step.offer(site).problem
            return replace(step, contribute=lambda: None) if sits_out else step

        return LibraryCall("average", None, 0, None, make_step, False)

    result = Run.in_process(parameters).answer(*map(call, range(len(values)))).latest_first[0]
    return result.arrays[LONE], name_left_out(result.arrays, parameters), needed[-1]


def test_a_site_that_was_away_while_the_bound_was_set_is_late_and_not_named():
    assert average_with_latecomers([1.0] * 3 + [10.0] * 2, {4})[1] == ["site 3"]
    assert average_with_latecomers([1.0] * 4 + [1.5], {4})[:2] == (pytest.approx(1.1), [])


def test_an_honest_site_beyond_the_bound_cannot_stop_the_run_if_another_deals_nothing():
    assert average_with_latecomers([1.0, 1.0, 1.0, 1.0])[1:] == ([], 3)
    assert average_with_latecomers([1.0, 1.0, 5.0, 1.0])[1:] == (["site 2"], 4)


@pytest.mark.parametrize("holders", [{}, {"holders": ["s0", "s1", "s2"], "least": 4}])
def test_on_real_links_the_bound_is_on_the_distance_from_the_last_result(tmp_path, holders):
    weights = {f"s{n}": n + 1 for n in range(5)}
    folders = library_folders(tmp_path, 5, liars=1, weights=weights, **holders)

    def work(site, folder):
        with mpcfed.connect(folder) as federation:
            first = federation.average(VALUES[site])
            # Beside a whole model this shift would pass, but not beside the others' changes.
            second = federation.average(VALUES[site] + 0.1 * (site == 3))
            left_out = federation.left_out
            small = federation.average(VALUES[site] * 1e-9)
            with pytest.raises(RangeError, match="further than 1 from zero"):
                federation.average(VALUES[site], bound=1)
            return first, second, left_out, small, federation.sum(site)

    futures, hub = in_threads(folders, work)
    hub.result()
    for first, second, left_out, small, total in (each.result() for each in futures):
        np.testing.assert_allclose(first, np.average(VALUES, 0, [1, 2, 3, 4, 5]), 0, 1e-5)
        np.testing.assert_allclose(second, np.average(VALUES, 0, [1, 2, 3, 0, 5]), 0, 1e-7)
        np.testing.assert_allclose(small * 1e9, first, 0, 2e-5)
        assert (left_out, total) == (["s3"], 10)


def test_a_site_can_choose_neither_its_weight_nor_privacy(tmp_path):
    folder = library_folders(tmp_path, liars=1)[0]
    with pytest.raises(InputError, match="This site's is 1, so leave out the weight"):
        mpcfed.connect(folder, weight=500).__enter__()
    with pytest.raises(InputError, match="liars cannot go with differential privacy"):
        mpcfed.connect(folder, privacy=mpcfed.SitePrivacy(epsilon=1, calls=1, clip=1)).__enter__()
