"""torch's rules for float8."""

from opconform.oracle.dialects.float8 import STORAGE_OPS
from opconform.oracle.dialects.rule import Rule
from opconform.oracle.dtypes import float8_e4m3fn, float8_e5m2, float8_e5m2fnuz
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.registry import Op
from opconform.oracle.scalar.float8 import CastRule

# torch/headeronly/util/Float8_*.h: each format is constructed from a float, and in e4m3fn alone
# "Finite overflow or inf → saturate to max finite value".
CAST_RULE = CastRule(saturating_dtypes=(float8_e4m3fn,), may_round_twice=True)

# The adapter has a function of this name, which calls `torch._scaled_mm`.
SCALED_MM = Rule("scaled_mm", scalars=())

_GPU_ALIGNMENT = 16


def _is_portable_product(args: Arguments) -> bool:
    """Return whether the call of `scaled_mm` also meets the restrictions of the GPU kernels."""
    x1, x2, bias, out_dtype = args["x1"], args["x2"], args["bias"], args["out_dtype"]
    is_aligned = all(extent and not extent % _GPU_ALIGNMENT for extent in x2.shape)
    is_per_tensor = args["scale_a"].flat.size == args["scale_b"].flat.size == 1
    return bool(
        is_aligned
        and x1.flat.size
        and is_per_tensor
        and x1.dtype is x2.dtype not in (float8_e5m2, float8_e5m2fnuz)
        and not out_dtype.is_float8
        and (bias is None or (bias.dtype is out_dtype and out_dtype.is_half))
    )


def may_lack_kernel(op: Op, args: Arguments) -> bool:
    """Return whether a valid call on float8 arrays may raise.

    "Tensor Attributes" calls them shell dtypes, with limited support in ops and on devices.
    """
    return not (_is_portable_product(args) if op.name == "scaled_mm" else op.name in STORAGE_OPS)
