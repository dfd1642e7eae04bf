"""The operators of the array object, and its attributes and methods that return arrays."""

from opconform.oracle.dtypes import ALL
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.declaration import manipulation, register_alias
from opconform.oracle.ops.joining import unstack
from opconform.oracle.registry import ALL_DIALECTS, TORCH, Aliasing, FormulaResult
from opconform.oracle.tensors.data_movement import make_result, permute_tensor
from opconform.oracle.tensors.tensor import Tensor

ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
"""The function behind each operator that also has an in-place variant."""

_OTHER_OPERATORS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "neg": "negative",
    "pos": "positive",
    "abs": "abs",
    "invert": "bitwise_invert",
}

for _operator, _function in (ARITHMETIC | _OTHER_OPERATORS).items():
    register_alias(f"array.__{_operator}__", _function)
register_alias("array.mT", "matrix_transpose", dialects=ALL_DIALECTS)


@manipulation(ALL, name="array.T", call_count_factor=0.3)
def transpose(x: Tensor, *, reverses_axes: bool = False) -> FormulaResult:
    """Return the transpose of a matrix."""
    if len(x.shape) != 2 and not reverses_axes:
        raise Unspecified(f"x must be 2-d, got shape {x.shape}")
    return make_result(permute_tensor(x, range(len(x.shape))[::-1]))


@manipulation(ALL, name="array.__iter__", since="2024.12", call_count_factor=0.2)
def iterate(x: Tensor, *, iterates_first_axis: bool = False) -> FormulaResult:
    """Return the elements of a vector, each as a 0-d array."""
    if iterates_first_axis and not x.shape:
        raise Invalid("x must have at least 1 dimension to be iterated over, got shape ()")
    if len(x.shape) != 1 and not iterates_first_axis:
        raise Unspecified(f"x must be 1-d to be iterated over, got shape {x.shape}")
    return unstack(x)


@manipulation(ALL, name="array.__dlpack__", differentiable=False, call_count_factor=0.3)
def export_dlpack(x: Tensor) -> FormulaResult:
    """Return x after a DLPack round trip through NumPy."""
    return make_result(x, aliasing=Aliasing.MAY)


# ATen has an overload for a Python number, which graphs call and the Python functions never do.
SCALAR_OVERLOADS = {
    "add_scalar": "add.Scalar",
    "subtract_scalar": "sub.Scalar",
    "multiply_scalar": "mul.Scalar",
    "divide_scalar": "div.Scalar",
    "div_scalar": "div.Scalar_mode",
}
for _name in SCALAR_OVERLOADS:
    register_alias(_name, _name.removesuffix("_scalar"), dialects=TORCH, call_count_factor=0.15)
