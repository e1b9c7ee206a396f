"""The fully linear proof of squares, on which both the norm and the ranges rest.

A wire with the values v[0], v[1], ... at the nodes 0, 1, ... is the function
f(r) = sum(v[j] / (r - j)). By partial fractions,

    f(r)**2 = sum(v[j]**2 / (r - j)**2) + sum(cross[j] / (r - j)),
    where cross[j] = v[j] * sum(2 * v[i] / (j - i) for i != j).

The dealer shares the squares and the cross terms, of one wire or added up over many. Both f(r) and
the right side are then linear in what the holders have. If a square or a cross term is false, the
two sides agree at fewer points than twice the number of nodes. A wire's last values are random
masks, one for each query point, which make its answers uniform.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mpcfed.arithmetic.field import Array, Field
lazy from mpcfed.proof import kernels


@lru_cache(maxsize=8)
def _cross_weights(field: Field, nodes: int) -> Array:
    """Make the matrix that has 2 / (j - i) in row j and column i, and zeros on its diagonal."""
    by_difference = [
        2 * field.inverse(d) % field.prime if d else 0 for d in range(1 - nodes, nodes)
    ]
    differences = np.subtract.outer(np.arange(nodes), np.arange(nodes))
    return np.asarray(np.array(by_difference, field.dtype)[differences + nodes - 1])


def cross_terms_of_each(field: Field, values: Array) -> Array:
    """Compute the cross terms of the wires that are the columns of `values`."""
    sums = field.combine(_cross_weights(field, len(values)), values)
    return kernels.products(field, values, sums)


def cross_terms_of_all(field: Field, gram: Array) -> Array:
    """Add up the cross terms of many wires, given the sums of v[j] * v[i] over those wires."""
    return kernels.inner_products(field, gram, _cross_weights(field, len(gram)))


class Queries:
    """Evaluates shares of wires, and of what their squares are claimed to be, at the points.

    Each argument has a row for each node, and each result a row for each point.
    """

    def __init__(self, field: Field, points: Sequence[int], nodes: int) -> None:
        self._field = field
        distances = np.array(points, field.dtype)[:, None] - np.arange(nodes, dtype=field.dtype)
        self._weights = kernels.inverses(field, distances)
        self._squared_weights = kernels.products(field, self._weights, self._weights)

    def of_wires(self, inputs: Array, masks: Array) -> Array:
        answers = self._weigh(self._weights, inputs)
        return self._field.add(answers, self._weigh(self._weights[:, len(inputs) :], masks))

    def of_squares(self, squares: Array, cross_terms: Array) -> Array:
        answers = self._weigh(self._squared_weights, squares)
        return self._field.add(answers, self._weigh(self._weights, cross_terms))

    def _weigh(self, weights: Array, rows: Array) -> Array:
        return self._field.combine(np.ascontiguousarray(weights[:, : len(rows)]), rows)
