"""Ops on lists of arrays. Each applies a single-array op at every list index."""

from dataclasses import replace

from opconform.oracle.families.declaration import FOREACH
from opconform.oracle.ops import elementwise, norms  # noqa: F401  (registers the element ops)
from opconform.oracle.registry import FORMULAS, TORCH, ForeachForm, ForeachSpec

_UNARY = (
    "abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p log2 "
    "reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"
)
_SCALARS = (ForeachForm.SCALAR, ForeachForm.SCALARS)
_OPERAND = (ForeachForm.LIST, *_SCALARS)


def _register_foreach(
    suffix: str, element_op: str = "", varying_argument: str = "", *forms: ForeachForm
) -> None:
    """Register `foreach_<suffix>`, in which `varying_argument` can take each of `forms`."""
    op, name = FORMULAS[element_op or suffix], f"foreach_{suffix}"
    spec = ForeachSpec(op, varying_argument, forms)
    FORMULAS[name] = replace(op, name=name, family=FOREACH, dialects=TORCH, foreach=spec)


for unary in _UNARY.split():
    _register_foreach(unary)
_register_foreach("neg", "negative")
_register_foreach("norm", "linalg.vector_norm")
_register_foreach("add", "add", "x2", *_OPERAND, ForeachForm.TENSOR)
_register_foreach("sub", "subtract", "x2", *_OPERAND)
_register_foreach("mul", "multiply", "x2", *_OPERAND, ForeachForm.TENSOR)
_register_foreach("div", "divide", "x2", *_OPERAND, ForeachForm.TENSOR)
_register_foreach("pow", "pow", "x2", *_OPERAND, ForeachForm.SCALAR_FIRST)
for binary in ("maximum", "minimum", "clamp_min", "clamp_max"):
    _register_foreach(binary, binary, "x2", *_OPERAND)
_register_foreach("lerp", "lerp", "weight", *_OPERAND)
_register_foreach("addcmul", "addcmul", "value", *_SCALARS, ForeachForm.TENSOR)
_register_foreach("addcdiv", "addcdiv", "value", *_SCALARS, ForeachForm.TENSOR)
