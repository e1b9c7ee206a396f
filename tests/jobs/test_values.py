"""Values of every form that people pass, and those that must not be taken for numbers."""

from collections import namedtuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mpcfed import InputError, secure_average, secure_compute, secure_sum
from mpcfed.jobs.values import flatten, nest

Fit = namedtuple("Fit", "weights rows")


@pytest.mark.parametrize("call", [secure_average, secure_sum, lambda v: secure_compute(abs, v)])
@pytest.mark.parametrize("values", [{1: 10.0, 2: 20.0, 3: 60.0}, {1.0, 2.0, 3.0}, b"abc", 3])
def test_the_keys_of_a_mapping_are_not_taken_for_the_sites_values(call, values):
    with pytest.raises(InputError, match="a list with one for each site"):
        call(values)


def test_a_mappings_values_are_averaged_and_its_keys_are_no_weights():
    by_site = {1: 10.0, 2: 20.0, 3: 60.0}
    assert secure_average(by_site.values()) == pytest.approx(30, abs=1e-6)
    with pytest.raises(InputError, match="the weights must be a list"):
        secure_average(by_site.values(), by_site)


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_the_bytes_of_a_saved_model_are_refused(kind):
    raw = kind(b'{"learner": {}}')  # XGBoost's save_raw() gives a bytearray
    for value in raw, [raw], {"trees": raw, "rows": 3}:
        with pytest.raises(InputError, match="is bytes, such as a saved model"):
            secure_average([value] * 3)


@pytest.mark.parametrize("shapes", [[(2, 3), (3,)], [(2,), (2,)]])
def test_a_list_of_arrays_comes_back_as_one(shapes):
    def weights(x):
        return [np.full(shapes[0], x, np.float32), np.full(shapes[1], 4 * x)]

    result = secure_average([weights(1), weights(2), weights(5)], [1, 2, 1])
    assert type(result) is list
    assert [(a.shape, a.dtype.name) for a in result] == [
        (shapes[0], "float32"),
        (shapes[1], "int64"),
    ]
    assert [set(array.flat) for array in result] == [{2.5}, {10}]


def test_nested_values_keep_their_form_and_lists_of_numbers_are_arrays():
    def value(n):
        fit = Fit([torch.tensor([n]), np.array([n, 1])], n)
        return {"fits": (fit, {7: 0.5 * n, "7": n}), "ragged": [[n], [n, n]], "even": [[n], [1]]}

    total = secure_sum([value(1), value(2), value(3)])
    fit, by_key = total["fits"]
    assert (type(total["fits"]), type(fit), type(fit.weights[0])) == (tuple, Fit, torch.Tensor)
    assert [each.tolist() for each in fit.weights] == [[6], [6, 3]]
    assert (fit.rows, type(fit.rows), by_key) == (6, int, {7: 3.0, "7": 6})
    assert [row.tolist() for row in total["ragged"]] == [[6], [6, 6]]
    assert total["even"].tolist() == [[6], [3]]


class Tagged(torch.nn.Linear):
    extra = {"version": 2, "units": "mmol/l", "cache": None}

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


def test_a_state_dict_with_state_that_is_no_tensor_loads_again():
    models = [Tagged(2, 1) for _ in range(3)]
    mean = sum(model.weight.detach() for model in models) / 3
    models[0].load_state_dict(secure_average(model.state_dict() for model in models))
    assert torch.allclose(models[0].weight, mean, atol=1e-6)
    assert repr(models[0].extra) == repr(Tagged.extra)
    models[1].extra = Tagged.extra | {"units": "mg/dl"}
    with pytest.raises(InputError, match=r"units.* is other text at site 1"):
        secure_average(model.state_dict() for model in models)


def test_what_an_average_would_ruin_or_cannot_read_is_refused_with_its_cause():
    model, endless = torch.nn.Linear(2, 1), []
    endless.append(endless)
    optimizer = torch.optim.Adam(model.parameters()).state_dict()
    for value, cause in [
        (model, r"Pass a model's `state_dict\(\)`"),
        ({"model": model.state_dict(), "optimizer": optimizer}, "Adam's eps"),
        (endless, "nested at most 32 deep"),
        ({0.5: 1}, "strings or integers"),
        ({"(value)[0]": 1}, "cannot be named"),
        ({"a": [np.ones(2), object()]}, r'\["a"\]\[1\]\', of type object'),
    ]:
        with pytest.raises(InputError, match=cause):
            secure_average([value] * 3)


def test_a_program_sees_a_nested_value_in_its_own_form():
    def program(total):
        return total["arms"][1]["cases"] - total["arms"][0]["cases"] + total["n"]

    values = [{"arms": [{"cases": n}, {"cases": 3 * n}], "n": 1} for n in (1, 2, 3)]
    assert secure_compute(program, values, {"arms": (0, 9)}) == 15
    with pytest.raises(InputError, match="outside its bounds"):
        secure_compute(program, values, {"arms": (0, 8)})


keys = st.text('a"\\[]{}0/\n', min_size=1, max_size=4) | st.integers(-2, 12)


@given(
    st.recursive(
        st.integers(0, 9).map(np.array),
        lambda parts: st.lists(parts, min_size=1) | st.dictionaries(keys, parts, min_size=1),
        max_leaves=15,
    )
)
def test_the_names_alone_give_back_the_form(value):
    assert nest(flatten(value)[0]) == value
