import os
import subprocess
import sys

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from mpcfed import Field, InputError
from tests.arithmetic.elements import FIELDS, elements, vectors

each_field = pytest.mark.parametrize("field", FIELDS, ids=lambda field: str(field.prime))


@each_field
@given(data=st.data())
def test_operations_equal_those_of_python_and_sympy(field, data):
    a, b = data.draw(vectors(field, 19)), data.draw(vectors(field, 19))
    oracle, p = sympy.GF(field.prime, symmetric=False), field.prime
    pairs = list(zip(a.tolist(), b.tolist(), strict=True))
    assert field.add(a, b).tolist() == [(x + y) % p for x, y in pairs]
    assert field.subtract(a, b).tolist() == [(x - y) % p for x, y in pairs]
    products = [int(oracle(x) * oracle(y)) for x, y in pairs]
    assert field.multiply(a, b).tolist() == products
    assert field.combine(a[:, None].copy(), b[None]).diagonal().tolist() == products


@each_field
@given(data=st.data())
def test_the_field_laws(field, data):
    a, b, c = (data.draw(vectors(field, 3)) for _ in range(3))
    add, multiply = field.add, field.multiply
    assert (add(a, b) == add(b, a)).all()
    assert (add(add(a, b), c) == add(a, add(b, c))).all()
    assert (multiply(multiply(a, b), c) == multiply(a, multiply(c, b))).all()
    assert (multiply(a, add(b, c)) == add(multiply(a, b), multiply(a, c))).all()
    assert (add(a, field.subtract(0, a)) == 0).all()
    assert (multiply(a, 1) == a).all()
    x = data.draw(elements(field).filter(bool))
    assert field.inverse(x) == sympy.mod_inverse(x, field.prime)
    assert (field.from_signed(field.to_signed(a)) == a).all()


@each_field
@given(data=st.data(), count=st.integers(1, 9), width=st.sampled_from([0, 1, 7, 511, 513, 1030]))
def test_combine_is_the_matrix_product(field, data, count, width):
    matrix = data.draw(vectors(field, 2 * count)).reshape(2, count)
    rows = np.resize(data.draw(vectors(field, 37)), (count, width))
    expected = matrix.astype(object) @ rows.astype(object) % field.prime
    assert field.combine(matrix, rows).tolist() == expected.tolist()


@each_field
def test_a_thousand_products_of_the_largest_element_do_not_wrap(field):
    largest = np.full((1000, 40), field.prime - 1, field.dtype)
    assert (field.combine(largest[:, :1].T.copy(), largest) == 1000 % field.prime).all()


@pytest.mark.parametrize("number", [2, 9, 2**31, 2**89 - 1, 7.0])
def test_only_odd_primes_that_fit_a_word_make_a_field(number):
    with pytest.raises(InputError, match="odd prime"):
        Field(number)


@pytest.mark.parametrize("values", [[2**31 - 1], [-1], [0.5], [2**70]])
def test_what_is_no_element_is_refused_and_not_reduced(values):
    with pytest.raises(InputError, match="field elements"):
        Field.NARROW.add(values, [1])


def test_kernels_never_run_past_a_shorter_vector():
    with pytest.raises(InputError, match="lengths"):
        Field.NARROW.add_into(np.zeros(9, np.uint32), np.zeros(8, np.uint32))


@pytest.mark.slow
def test_the_kernels_load_where_no_cache_can_be_written():
    # This locator serves only code inside zip files, so numba finds no place for a cache.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "ZipCacheLocator"}
    program = "import mpcfed; print(mpcfed.secure_sum([1, 2, 3]))"
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"6\n"
