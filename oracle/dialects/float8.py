"""The ops that are defined for float8 arrays, in any library that declares such a dtype.

These are storage formats: they do not promote, and no op but `scaled_mm` computes in them.
"""

from opconform.oracle.dtypes import FLOAT8, DType, DTypes
from opconform.oracle.evaluation.call import Arguments, iter_leaves
from opconform.oracle.registry import Op
from opconform.oracle.tensors.array import Array

CAST_OPS = frozenset(("astype", "copy"))
COMPARISON_OPS = frozenset(["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"])
PREDICATE_OPS = frozenset(("isnan", "isinf", "isfinite"))
STORAGE_OPS = CAST_OPS | frozenset(
    [
        "zeros",
        "ones",
        "full",
        "fill",
        "asarray",
        "clone",
        "reshape",
        "permute_dims",
        "broadcast_to",
        "concat",
        "stack",
        "array.__getitem__",
        "array.__setitem__",
    ]
)
"""The ops that never interpret an element, except to convert it. Every library has them."""
_MOVEMENT_OPS = frozenset(
    [
        "where",
        "flip",
        "roll",
        "tile",
        "repeat",
        "tril",
        "triu",
        "pad",
        "take",
        "take_along_axis",
        "gather",
        "scatter",
        "masked_fill",
        "array.getitem_mask",
        "array.getitem_integers",
        "slice_scatter",
    ]
)
_FLOAT8_OPS = STORAGE_OPS | COMPARISON_OPS | PREDICATE_OPS | _MOVEMENT_OPS


def get_float8_dtypes(op: Op) -> DTypes:
    """Return the float8 dtypes for which `op` is defined."""
    return FLOAT8 if op.name in _FLOAT8_OPS or op.dtypes == FLOAT8 else ()


def list_argument_dtypes(args: Arguments) -> list[DType]:
    """Return the dtype of each array in `args`, and each argument that is a dtype."""
    values = (x.dtype if isinstance(x, Array) else x for x in iter_leaves(args.values()))
    return [value for value in values if isinstance(value, DType)]
