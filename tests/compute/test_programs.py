import re
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import mpcfed
from mpcfed.arithmetic.field import Field
from mpcfed.compute import assume, require, solve, trace, wires, within
from mpcfed.errors import InputError, NotFiniteError, RangeError, RunError
from tests.compute.driver import compute, on_total, opened

PAIR = np.array([6, 0])


def test_mappings_tuples_and_plain_numbers_keep_their_form():
    pair = namedtuple("pair", "first second")
    values = [{"sum": 1.5 * k, "rows": k, "seen": [True, k > 2]} for k in (1, 2, 3)]

    def function(total):
        return {"mean": np.round(total["sum"] / total["rows"], 6), "rest": pair([total["seen"]], 7)}

    result = compute(function, values, {"rows": (0, 10)})
    assert list(result) == ["mean", "rest"]
    assert (result["mean"], result["rest"].second) == (1.5, 7)
    assert result["rest"].first[0].tolist() == [3, 1]


def test_empty_values_and_results():
    assert compute(lambda total: total * total > 0, [np.zeros(0)] * 3).shape == (0,)
    assert compute(lambda total: {}, [1, 2, 3]) == {}


def test_the_digest_depends_on_the_program_and_never_on_values():
    def digest(function=lambda x: {"a": x[0] * 2}, like=PAIR, dealers=3, bounds=None):
        return trace(function, like, dealers, bounds).digest

    assert digest() == digest(like=PAIR + 5) == digest(lambda y: {"a": (y + 1, y[0] * 2)[1]})
    others = [
        digest(lambda x: {"a": x[1] * 2}),
        digest(lambda x: {"a": x[0] * 3}),
        digest(lambda x: {"b": x[0] * 2}),
        digest(like=PAIR * 1.0),
        digest(dealers=4),
        digest(bounds=9),
    ]
    assert len({digest(), *others}) == 7


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 1 if x[0] > 0 else 2, "cannot branch on a secret"),
        (max, "cannot branch on a secret"),
        (lambda x: float(x[0]), "cannot become a plain number"),
        (lambda x: np.array([x[0], x[1]]), "np.stack"),
        (lambda x: x[x > 0], "index cannot be secret"),
        (lambda x: x.__setitem__(0, 1), "cannot be changed"),
        (lambda x: np.zeros(2).__iadd__(x), "public = public"),
        (np.exp, "exp is not available"),
        (np.sort, "sort is not available"),
        (lambda x: x.var(ddof=3), "more than 3 elements"),
        (lambda x: x.astype(str), "bools, integers or reals"),
        (lambda x: x.sum(dtype=int), "dtype"),
        (lambda x: x & 1, "results of comparisons"),
        (lambda x: 2**x, "exponent"),
        (lambda x: x + np.zeros(3), "broadcast"),
        (lambda x: x @ np.zeros(3), "matrix product"),
        (lambda x: x / 0, "constant that is zero"),
        (lambda x: x + np.nan, "NaN"),
        (lambda x: None, "NoneType"),
        (lambda x: within(x * x, -5, -1), "can never lie"),
        (lambda x: x * x * x, "could overflow.*tighter `bounds`"),
        (lambda x: x * 0.1 * x * x, "could overflow"),
        (lambda x: x + 2**70, "could overflow"),
        (lambda x: x + np.broadcast_to(x[0], (10**6, 10**6, 2)), "too large"),
        (lambda x: x + np.zeros((300_000, 1), int) > 0, "too large"),
    ],
)
def test_refused_when_traced(function, message):
    with pytest.raises(InputError, match=message):
        trace(function, PAIR, 3)


def test_an_endless_program_is_refused(monkeypatch):
    monkeypatch.setattr(wires, "MOST_GATES", 500)

    def endless(x):
        while True:
            x += 1

    with pytest.raises(InputError, match="more than 500 gates"):
        trace(endless, PAIR, 3)


def test_a_secret_stays_in_its_program():
    kept = []
    trace(lambda x: kept.append(x) or x, PAIR, 3)
    with pytest.raises(InputError, match="outside the program"):
        trace(lambda x: x + kept[0], PAIR, 3)


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ({"n": 11, "x": [0.0]}, RangeError, "'n' is outside its bounds, 0 to 10"),
        ({"n": np.uint64(2**64 - 1), "x": [0.0]}, RangeError, "outside its bounds"),
        ({"n": 1, "x": [-10_000.001]}, RangeError, "'x' is outside its bounds"),
        ({"n": 1, "x": [np.nan]}, NotFiniteError, "NaN"),
        ({"n": 1.5, "x": [0.0]}, InputError, "traced for integers"),
        ({"n": 1, "x": [0.0, 1.0]}, InputError, "shape"),
        ({"n": 1, "x": [[0.0], []]}, InputError, "dense array"),
        ({"n": 1}, InputError, "names"),
    ],
)
def test_a_bad_value_is_refused_at_its_site(value, error, message):
    program = trace(lambda total: total, {"n": 0, "x": [0.0]}, 3, {"n": (0, 10)})
    with pytest.raises(error, match=message):
        program.encode(value)


@pytest.mark.parametrize("bounds", [-1, (2, 1), np.inf, np.nan, "9", (1, 2, 3), {"typo": 1}])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(InputError, match="bound"):
        trace(lambda total: total, PAIR, 3, bounds)


@pytest.mark.parametrize("like", [1, 1.0])
def test_bounds_that_could_overflow_are_refused(like):
    with pytest.raises(RangeError, match="could overflow"):
        trace(lambda total: total, like, 3, 1e18)


def checked(x):
    require(x > 0, "Every count must be positive.")
    return x


@pytest.mark.parametrize(
    ("function", "total", "message"),
    [
        (lambda x: x[0] / x[1], PAIR, "divisor is zero"),
        (lambda x: x[0] // x[1], PAIR, "divisor is zero"),
        (lambda x: x[0] / x[1], np.array([6.0, 1e-9]), "nearer to it than"),
        (lambda x: np.sqrt(x - 1), PAIR, "negative"),
        (lambda x: np.sqrt(x / 3 - 1e-3), PAIR, "negative"),
        (lambda x: within(x, 0, 5), PAIR, "outside the bounds 0 to 5"),
        (checked, PAIR, "must be positive"),
        # Everything after the first failure overflows, and its checks are meaningless.
        (lambda x: 1 / checked(within(x * 10**5, 0, 3) ** 20), PAIR, "outside the bounds 0 to 3"),
    ],
)
def test_a_failed_check_opens_its_message_and_nothing_else(function, total, message):
    program = trace(lambda x: (function(x), x), total, 3)
    outputs = opened(program, [total, 0 * total, 0 * total])
    assert not outputs[1:].any()
    with pytest.raises(RangeError, match=message):
        program.decode(outputs)


def test_narrower_bounds_let_a_longer_product_fit():
    assert on_total(lambda x: within(x, 0, 6) ** 20, PAIR).tolist() == [6**20, 0]
    assert on_total(lambda x: within(x / 3, 0, 2) ** 9, PAIR) == pytest.approx([512, 0], abs=1e-6)


def test_an_output_outside_its_bounds_is_never_decoded():
    with pytest.raises(RunError, match="false share"):
        trace(lambda x: x[0] > 0, PAIR, 3).decode(Field.WIDE.elements([2]))


def test_the_guides_examples():
    guide, names = (Path(__file__).parents[2] / "docs/programs.md").read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)), names)  # noqa: S102
    ages = np.random.default_rng(0).integers(18, 99, (3, 41))
    counts = [np.bincount(each, minlength=121) for each in ages]
    assert compute(names["median_age"], counts) == np.median(ages)
    moments = [{"rows": len(each), "sum": each.sum(), "squares": each @ each} for each in ages]
    assert compute(names["variance"], moments) == np.round(ages.var(), 2)


def test_noise_that_a_hidden_factor_has_magnified_is_not_opened():
    def nothing(total):
        x, y, hidden = total
        rest = within((x * y + x * x) - x * (y + x), -1, 1)
        return rest * hidden, np.sqrt(abs(rest))

    random = np.random.default_rng(0)
    values = list(random.uniform(1, 100, (3, 3, 50)))
    product, root = mpcfed.secure_compute(nothing, values, bounds=(0, 100))
    assert not product.any()
    assert not root.any()


def test_a_root_keeps_the_digits_of_a_small_radicand_and_refuses_one_of_magnified_noise():
    values = list(np.random.default_rng(0).normal(0, 0.002, (3, 20)))
    # With the default bounds, each has a random error of about 1%.
    roots = [mpcfed.secure_compute(np.std, values) for _ in range(9)]
    assert np.mean(roots) == pytest.approx(np.std(sum(values)), rel=0.03)

    def magnified(total):
        x, y, hidden = total
        return np.sqrt(abs(within((x * y + x * x) - x * (y + x), -1, 1) * hidden * hidden))

    with pytest.raises(RangeError, match="could show hidden values"):
        mpcfed.secure_compute(magnified, [np.ones(3)] * 3, bounds=(0, 100))


def test_an_output_that_could_be_mostly_noise_is_refused_until_it_is_rounded():
    def magnified(total):
        return within(total[0] * total[1], 0, 20) * total[2]

    values = [np.array([1.0, 0.5, 0.25])] * 3
    with pytest.raises(RangeError, match="could show hidden values"):
        mpcfed.secure_compute(magnified, values)
    assert mpcfed.secure_compute(lambda total: magnified(total).round(3), values) == 3.375


def test_a_program_with_checks_runs_on_a_plain_sum_too():
    def function(total):
        require(total[0] > 0, "The first is not positive.")
        matrix = np.diag(assume(within(total, 0, 9), 1, 9))
        return np.round(solve(matrix, total * [2, 3]), 2)

    values = [np.array([1, 2])] * 3
    assert function(sum(values)).tolist() == compute(function, values, (0, 3)).tolist() == [2, 3]
    with pytest.raises(RangeError, match="not positive"):
        function(np.array([0, 1]))
    with pytest.raises(RangeError, match="outside the bounds 0 to 9"):
        function(np.array([1, 10]))


@pytest.mark.parametrize("look", [lambda x: x.item(), lambda x: x.tolist(), lambda x: f"{x:.2f}"])
def test_looking_at_a_secret_says_why_it_cannot_be_done(look):
    with pytest.raises(InputError, match="no site knows it"):
        trace(look, 1, 3)
