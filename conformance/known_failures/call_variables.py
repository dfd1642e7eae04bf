"""The `when` variables that describe a call and its operands.

`CONDITION_VARIABLES` has the name and description of the variable that each function computes.
"""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.backends.worker.protocol import Response
from opconform.conformance.execution.prepared_case import PreparedCase, PreparedRequest
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.evaluation.call import Call, iter_leaves
from opconform.oracle.evaluation.plan import Plan, split_foreach_call
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.indexing import get_row_major_strides
from opconform.oracle.traits import DEFAULT_TRAITS
from opconform.strategies.case import get_first_operand
from opconform.strategies.inputs.memory_layouts import compute_placement


def _get_strides(prepared: PreparedRequest, response: Response) -> Sequence[Sequence[int]]:
    """Return the operands' actual strides, or the requested ones if the backend reported none."""
    return response.strides or [
        compute_placement(layout, shape).strides for _, shape, layout in prepared.operand_layouts
    ]


def find_strided_slots(prepared: PreparedRequest, response: Response) -> list[int]:
    """Return the slots of the operands whose strides are not row-major."""
    if not prepared.has_custom_layouts:
        return []
    return [
        slot
        for slot, strides in enumerate(_get_strides(prepared, response))
        if tuple(strides) != get_row_major_strides(prepared.operand_layouts[slot].shape)
    ]


class CallVariables:
    """A call and its response, with the intermediate values that several variables share."""

    def __init__(self, signature: Signature, prepared: PreparedRequest, response: Response) -> None:
        self.signature, self.prepared, self.response = signature, prepared, response

    @property
    def call(self) -> Call:
        """Raises LookupError, which makes a condition false, if the request has no case."""
        if not isinstance(self.prepared, PreparedCase):
            raise LookupError(f"the request for {self.prepared.op} has no case")
        return self.prepared.case.call

    @cached_property
    def first_operand(self) -> Array:
        return get_first_operand(self.signature, self.call)

    @property
    def dtype_name(self) -> str:
        """The dtype under which a failure of the request is reported."""
        if isinstance(self.prepared, PreparedCase):
            return self.first_operand.dtype.name
        return self.prepared.request.operands[0].storage.dtype.name

    @cached_property
    def working_dtype(self) -> DType:
        """Raises ValueError, which makes a condition false, if the call has no defined result."""
        signature, call = next(split_foreach_call(self.signature, self.call))
        return Plan.from_call(signature, call, DEFAULT_TRAITS).working

    @cached_property
    def operands(self) -> list[Any]:
        return list(iter_leaves(map(self.call.args.get, self.signature.op.operands)))

    @cached_property
    def arrays(self) -> list[Array]:
        return [array for _, array in self.call.iter_arrays()]

    @cached_property
    def inputs(self) -> list[Array]:
        """The array arguments, and the floating Python scalars as 0-d arrays."""
        scalars = [
            Array.from_numpy(value) for value in self.operands if isinstance(value, float | complex)
        ]
        return self.arrays + scalars

    @cached_property
    def nonzero_magnitudes(self) -> NDArray[Any]:
        magnitudes = np.abs(np.concatenate([array.flat.astype(complex) for array in self.inputs]))
        finite: NDArray[Any] = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        return finite


def get_slice_length(variables: CallVariables) -> int:
    if not variables.signature.along_axes:
        return 1
    shape = variables.first_operand.shape
    return prod(
        shape[axis] for axis in variables.signature.resolve_axes(variables.call.args, len(shape))
    )


def get_axis_stride(variables: CallVariables) -> int:
    (axis,) = variables.signature.resolve_axes(
        variables.call.args, len(variables.first_operand.shape)
    )
    return variables.response.strides[0][axis]


def get_strides_by_name(variables: CallVariables) -> dict[str, Sequence[int]]:
    names = (operand.name for operand in variables.prepared.operand_layouts)
    return dict(zip(names, _get_strides(variables.prepared, variables.response), strict=False))


def get_inner_step(variables: CallVariables) -> int:
    def get_step(shape: Sequence[int], strides: Sequence[int]) -> int:
        pairs = zip(shape, strides, strict=True)
        return min((abs(stride) for extent, stride in pairs if extent > 1 and stride), default=1)

    shapes = (operand.shape for operand in variables.prepared.operand_layouts)
    return max(map(get_step, shapes, _get_strides(variables.prepared, variables.response)))


def get_strided_arguments(variables: CallVariables) -> list[str]:
    prepared = variables.prepared

    def get_argument(slot: int) -> str:
        if path := variables.call.get_array_paths().get(prepared.operand_layouts[slot].name):
            return path.argument
        return "cotangent" if prepared.request.inputs else "out"

    return list(map(get_argument, find_strided_slots(prepared, variables.response)))


def get_scalars(variables: CallVariables) -> list[Any]:
    flats = [
        value.flat if isinstance(value, Array) else np.array([value])
        for value in variables.operands
    ]
    return [flat[0].item() for flat in flats if flat.size and (flat == flat[0]).all()]


def has_subnormal(variables: CallVariables) -> bool:
    floating = (array for array in variables.inputs if array.dtype.is_floating)
    pairs = (
        (abs(array.flat.view(array.dtype.real.numpy)), array.dtype.smallest_normal)
        for array in floating
    )
    return any(((magnitudes > 0) & (magnitudes < limit)).any() for magnitudes, limit in pairs)


def has_lowest_integer(variables: CallVariables) -> bool:
    signed = (
        array
        for array in variables.inputs
        if array.dtype.kind is Kind.INTEGER and array.dtype.signed
    )
    return any((array.flat == array.dtype.min_value).any() for array in signed)


def has_zero_component(variables: CallVariables) -> bool:
    numbers = (array.flat for array in variables.inputs if array.dtype.kind is Kind.COMPLEX)
    return any(((flat.real == 0) | (flat.imag == 0)).any() for flat in numbers)


def get_relative_magnitude(variables: CallVariables) -> float:
    def get_fraction(array: Array) -> float:
        is_complex = array.dtype.kind is Kind.COMPLEX
        components = array.flat.view(array.dtype.real.numpy) if is_complex else array.flat
        magnitudes = np.abs(components.astype(float))
        return float(magnitudes[np.isfinite(magnitudes)].max(initial=0) / array.dtype.max_value)

    return max(map(get_fraction, variables.inputs))


def get_dynamic_range(variables: CallVariables) -> float:
    return float(variables.nonzero_magnitudes.max()) / float(variables.nonzero_magnitudes.min())


def has_shared_value(variables: CallVariables) -> bool:
    *_, first, second = variables.arrays
    return bool(np.isin(first.flat.astype(complex), second.flat.astype(complex)).any())


def get_spread(variables: CallVariables) -> float:
    parts = variables.first_operand.flat.real.astype(float)
    return float(np.ptp(parts[np.isfinite(parts)]))


def has_exact_sums(variables: CallVariables) -> bool:
    last = variables.arrays[-1]
    magnitudes = np.abs(last.flat.astype(complex))
    are_integers = (magnitudes == magnitudes.round()).all()
    return bool(are_integers and magnitudes.sum() <= 2**last.dtype.precision)


def get_destination_dtype(variables: CallVariables) -> str | None:
    operands = variables.prepared.request.operands
    return next((operand.storage.dtype.name for operand in operands if operand.written), None)
