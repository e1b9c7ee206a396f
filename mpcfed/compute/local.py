"""The gates that a holder evaluates alone, on its shares."""

import math

import numpy as np

from mpcfed.arithmetic.field import Field
from mpcfed.arithmetic.kernels import Array
from mpcfed.compute import kernels
from mpcfed.compute.circuit import Gate, Operation, Shape


def evaluate(field: Field, gate: Gate, operands: list[Array]) -> Array:
    """Returns the gate's value as a contiguous array, and changes no operand."""
    match gate.operation:
        case Operation.CONSTANT:
            return gate.table
        case Operation.ADD | Operation.SUBTRACT:
            total = np.empty(gate.shape, field.dtype)
            total[...] = operands[0]
            apply = field.add_into if gate.operation is Operation.ADD else field.subtract_into
            apply(total.reshape(-1), _spread(operands[1], gate.shape).reshape(-1))
            return total
        case Operation.MULTIPLY:
            return kernels.multiply(field, *(_spread(each, gate.shape) for each in operands))
        case Operation.MATMUL:
            return field.combine(*operands)
        case Operation.CUMSUM:
            rows = operands[0].reshape(gate.shape[0], math.prod(gate.shape[1:]))
            return kernels.running_sums(field, rows).reshape(gate.shape)
        case Operation.TAKE if not gate.table.ndim and gate.shape:
            return np.asarray(operands[0][int(gate.table)])  # one row needs no copy
        case Operation.TAKE:
            return np.asarray(operands[0].take(gate.table, axis=0))
        case Operation.CONCATENATE:
            return np.concatenate(operands)
        case Operation.RESHAPE:
            return operands[0].reshape(gate.shape)
        case Operation.SHIFT:
            table = gate.table.astype(field.dtype)
            shifted: Array = operands[0] >> table[:-1, None]
            shifted &= table[-1]
            return shifted
    raise AssertionError(f"{gate.operation.name} is not a local gate")


def _spread(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    spread = np.empty(shape, array.dtype)
    spread[...] = array
    return spread
