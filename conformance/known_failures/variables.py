"""The variables that a `when` expression can read. Their names are part of the file format."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opconform.conformance.execution.prepared_case import PreparedProbe
from opconform.conformance.known_failures import (
    call_variables,
    derivative_variables,
    violation_variables,
)
from opconform.conformance.known_failures.elements import get_first_operands
from opconform.conformance.known_failures.violation_variables import ViolationVariables
from opconform.oracle.dtypes import DType
from opconform.oracle.tensors.array import Array

SAMPLE_NUMBER = 64
_SAMPLE_SHAPE = (SAMPLE_NUMBER, SAMPLE_NUMBER)


class Variable(NamedTuple):
    description: str
    compute: Callable[[ViolationVariables], Any]
    sample: Any = SAMPLE_NUMBER
    """A value of the same type, for estimating the cost of a condition."""


CONDITION_VARIABLES = {
    "shape": Variable(
        "The shape of the first data operand",
        lambda variables: variables.first_operand.shape,
        _SAMPLE_SHAPE,
    ),
    "ndim": Variable(
        "Its number of dimensions", lambda variables: len(variables.first_operand.shape)
    ),
    "size": Variable("Its number of elements", lambda variables: variables.first_operand.flat.size),
    "length": Variable(
        "The number of elements in each slice that is reduced or scanned",
        call_variables.get_slice_length,
    ),
    "stride": Variable(
        "The operand's stride along a single axis. For a window, the argument of that name",
        call_variables.get_axis_stride,
    ),
    "contiguous": Variable(
        "Whether every operand reached the backend with row-major strides",
        lambda variables: (
            not call_variables.find_strided_slots(variables.prepared, variables.response)
        ),
    ),
    "strided": Variable(
        "The names of those that did not, `out` and `cotangent` among them",
        call_variables.get_strided_arguments,
        ["x"],
    ),
    "shape_of": Variable(
        "The shape of each operand, by its name",
        lambda variables: {name: shape for name, shape, _ in variables.prepared.operand_layouts},
        {"x": _SAMPLE_SHAPE},
    ),
    "strides_of": Variable(
        "The strides of each operand, as in `strides_of['x'][1] == 1`",
        call_variables.get_strides_by_name,
        {"x": _SAMPLE_SHAPE},
    ),
    "inner_step": Variable(
        "An operand's smallest nonzero stride along an axis longer than 1, which is 2 for "
        "`x[..., ::2]`. Of several operands, the largest counts",
        call_variables.get_inner_step,
    ),
    "dtypes": Variable(
        "The dtype names of the array arguments, in order",
        lambda variables: [array.dtype.name for array in variables.arrays],
        ["float32"],
    ),
    "working": Variable(
        "The name of the dtype that the operands are promoted to, whatever that of `out`",
        lambda variables: variables.working_dtype.name,
        "float32",
    ),
    "scalars": Variable(
        "The value of each operand that is a Python scalar, or has only one value",
        call_variables.get_scalars,
        [SAMPLE_NUMBER],
    ),
    "passed": Variable(
        "The names of the arguments that are not left to their defaults",
        lambda variables: list(variables.call.args),
        ["x"],
    ),
    "has_nan": Variable(
        "Whether an input contains a NaN",
        lambda variables: any(np.isnan(array.flat).any() for array in variables.inputs),
    ),
    "has_inf": Variable(
        "Whether an input contains an infinity",
        lambda variables: any(np.isinf(array.flat).any() for array in variables.inputs),
    ),
    "has_zero": Variable(
        "Whether a floating input contains a zero",
        lambda variables: any(
            array.dtype.is_floating and not array.flat.all() for array in variables.inputs
        ),
    ),
    "has_subnormal": Variable(
        "Whether an input contains a subnormal number", call_variables.has_subnormal
    ),
    "has_lowest": Variable(
        "Whether an input contains the lowest value of a signed integer dtype",
        call_variables.has_lowest_integer,
    ),
    "on_axis": Variable(
        "Whether a complex input has an element with a component that is zero",
        call_variables.has_zero_component,
    ),
    "magnitude": Variable(
        "The largest finite magnitude in the inputs, as a fraction of their dtype's largest",
        call_variables.get_relative_magnitude,
    ),
    "peak": Variable(
        "That magnitude itself",
        lambda variables: float(variables.nonzero_magnitudes.max(initial=0)),
    ),
    "dynamic_range": Variable(
        "That magnitude divided by the smallest that is not 0", call_variables.get_dynamic_range
    ),
    "last_min": Variable(
        "The smallest element of the last array",
        lambda variables: variables.arrays[-1].flat.min().item(),
    ),
    "last_max": Variable(
        "The largest element of the last array",
        lambda variables: variables.arrays[-1].flat.max().item(),
    ),
    "shared": Variable(
        "Whether the last two arrays have a value in common", call_variables.has_shared_value
    ),
    "spread": Variable(
        "The difference between the largest and smallest finite real parts of the first operand",
        call_variables.get_spread,
    ),
    "exact_sums": Variable(
        "Whether the last array contains integers that add up without rounding",
        call_variables.has_exact_sums,
    ),
    "out": Variable(
        "The dtype name of the destination, or `None`",
        call_variables.get_destination_dtype,
        "float32",
    ),
    "inplace": Variable(
        "Whether the first operand is overwritten", lambda variables: variables.call.inplace
    ),
    "gradient": Variable(
        "Whether the call requests gradients", lambda variables: variables.call.gradient is not None
    ),
    "ad_mode": Variable(
        "How they are computed: `'reverse'`, `'forward'`, `'reverse-over-reverse'`, "
        "`'forward-over-reverse'` or `'forward-over-forward'`",
        lambda variables: variables.prepared.request.mode.value,
        "reverse",
    ),
    "differentiated": Variable(
        "The names of the arrays that are differentiated",
        lambda variables: list(variables.call.gradient.inputs) if variables.call.gradient else [],
        ["x"],
    ),
    "has_zero_seed": Variable(
        "Whether a tangent or cotangent of the inner pass has a zero component",
        derivative_variables.has_zero_seed,
    ),
    "equal_magnitudes": Variable(
        "Whether two operands, broadcast together, have the same magnitude at some index",
        derivative_variables.has_equal_magnitudes,
    ),
    "singular_value_gap": Variable(
        "In the matrices of the first operand, the least distance between two singular values, or "
        "between one and 0, as a fraction of the largest",
        derivative_variables.get_singular_value_gap,
    ),
    "may_raise": Variable(
        "Whether the dialect would also have accepted an exception",
        lambda variables: variables.prepared.expectation.may_raise,
    ),
    "message": Variable(
        "The text of the finding, which quotes any exception",
        lambda variables: variables.violation.message,
        "raised TypeError",
    ),
    "symptom": Variable(
        "The failure without the numbers of one call: see [Symptoms](#symptoms)",
        violation_variables.get_symptom,
        "raised TypeError",
    ),
    "output": Variable(
        "The index of the wrong output", lambda variables: variables.violation.output_index
    ),
    "result": Variable(
        "The dtype name that this output should have",
        lambda variables: variables.acceptance.dtype.name,
        "float32",
    ),
    "result_shape": Variable(
        "The shape that it should have",
        lambda variables: variables.acceptance.output.shape,
        _SAMPLE_SHAPE,
    ),
    "expected": Variable(
        "What the wrong elements should be: `'nan'`, `'inf'`, `'zero'` or `'finite'`",
        lambda variables: variables.classes[0],
        "finite",
    ),
    "got": Variable(
        "What they are, in the same words", lambda variables: variables.classes[1], "finite"
    ),
    "least": Variable(
        "The smallest magnitude that they should have",
        lambda variables: float(abs(variables.expected_elements).min()),
    ),
    "most": Variable(
        "The largest magnitude that they should have",
        lambda variables: float(abs(variables.expected_elements).max()),
    ),
    "got_min": Variable(
        "The smallest real part that they have",
        lambda variables: float(variables.actual_elements.real.min()),
    ),
    "got_max": Variable(
        "The largest real part that they have",
        lambda variables: float(variables.actual_elements.real.max()),
    ),
    "error": Variable("Their largest absolute error", violation_variables.get_absolute_error),
    "ulps": Variable(
        "Their largest relative error, as a multiple of the dtype's ε",
        lambda variables: (
            violation_variables.get_relative_error(variables) / variables.acceptance.dtype.epsilon
        ),
    ),
    "excess": Variable(
        "Their largest error, as a multiple of its bound or of 1 ULP, whichever is larger",
        violation_variables.get_excess,
    ),
    "at_extreme": Variable(
        "For an elementwise op, whether each has a NaN, an infinity or a lowest integer as an "
        "operand",
        violation_variables.is_at_extreme,
    ),
    "at_zero": Variable(
        "The same for a zero, or a complex number with a zero component",
        violation_variables.is_at_zero,
    ),
    "element": Variable(
        "For an elementwise op, the operands at one wrong element, as in `element['x'] > 709`. The "
        "condition is then evaluated for each wrong element separately. For the gradient of a "
        "broadcast operand, it must hold for one of the terms of the sum",
        get_first_operands,
        dict.fromkeys(("x", "x1", "x2"), SAMPLE_NUMBER),
    ),
    "least_exponent": Variable(
        "For an elementwise op, the smallest value that the last array has at any of them. A "
        "negative value counts as `inf`, and of values broadcast together the largest counts",
        violation_variables.get_min_exponent,
    ),
    "singular": Variable(
        "Whether each belongs to a matrix that is numerically singular, or whose determinant "
        "underflows",
        violation_variables.is_at_singular_matrix,
    ),
    "kink": Variable(
        "Whether they are gradients at a kink or a tie", violation_variables.is_at_kink
    ),
    "from_storage": Variable(
        "Whether each is a copy of some element in an operand's storage",
        violation_variables.is_from_storage,
    ),
    "unwritten": Variable(
        "Whether each is what the destination held before the call",
        violation_variables.is_unwritten,
    ),
    "all_wrong": Variable(
        "Whether every element of the output is wrong",
        lambda variables: variables.mismatch.indices.size == variables.mismatch.actual.flat.size,
    ),
    "reordered": Variable(
        "Whether the output is a permutation of the expected one", violation_variables.is_reordered
    ),
    "same_sum": Variable(
        "Whether the output has the sum of the expected one, up to rounding",
        violation_variables.has_same_sum,
    ),
    "half_arithmetic": Variable(
        "Whether the wrong elements are correct for arithmetic that rounds each step to 16 bits",
        lambda variables: variables.is_correct_with("accumulates_in_half"),
    ),
    "half_steps": Variable(
        "Whether they are so even where each sum is accumulated in float32",
        lambda variables: variables.is_correct_with("rounds_steps_to_half"),
    ),
}


class FailureVariables(ViolationVariables):
    """Resolves the names in a `when` expression for one violation."""

    def get_value(self, name: str) -> Any:
        """Return the value of a variable or of an argument, computed on demand."""
        if isinstance(self.prepared, PreparedProbe) and name in self.prepared.variables:
            value = self.prepared.variables[name]
        elif name in CONDITION_VARIABLES and name not in self.signature.op.choices:
            return CONDITION_VARIABLES[name].compute(self)
        else:
            value = self.call.args.get(name, self.signature.defaults.get(name))
        if isinstance(value, Array):
            return "array"
        return value.name if isinstance(value, DType) else value
