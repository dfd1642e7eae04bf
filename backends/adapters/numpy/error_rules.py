"""The class in the error model of each NumPy function, and decompositions of the others."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opconform.oracle.programs import rules
from opconform.oracle.programs.graph import Kind, Rule

RULES: dict[str, Rule] = dict(rules.FUNCTIONS)
"""By the name of a ufunc, a function or a ufunc's method."""
EXPONENTS: dict[str, tuple[float, ...]] = {
    "multiply": (1, 1),
    "divide": (1, -1),
    "square": (2,),
    "sqrt": (0.5,),
    "reciprocal": (-1,),
}
CHAINS = ("prod", "cumprod", "cumulative_prod", "multiply.reduce", "multiply.accumulate")


def _register_rule(names: str, rule: Rule) -> None:
    RULES.update(dict.fromkeys(names.split(), rule))


RULES.update({f"arc{name}": RULES[f"a{name}"] for name in ("sin", "cos", "tan", "tan2")})
RULES.update({f"arc{name}": RULES[f"a{name}"] for name in ("sinh", "cosh", "tanh")})
RULES.update(expit=RULES["sigmoid"], gammaln=RULES["lgamma"], psi=RULES["digamma"])
RULES.update(power=RULES["pow"], float_power=RULES["pow"], ndtr=RULES["erfc"])
_register_rule(
    "reshape ravel transpose swapaxes moveaxis squeeze expand_dims flip fliplr flipud roll copy "
    "matrix_transpose atleast_1d atleast_2d negative positive conjugate",
    rules.VIEW,
)
_register_rule(
    "getitem broadcast_to concatenate stack hstack vstack dstack column_stack split array_split "
    "hsplit vsplit unstack tile repeat tril triu diag diagonal take take_along_axis where pad clip "
    "sliding_window_view real imag append delete absolute fabs maximum minimum fmax fmin max min "
    "amax amin nanmax nanmin maximum.reduce minimum.reduce maximum.accumulate minimum.accumulate "
    "sort nan_to_num isnan isinf isfinite isneginf isposinf",
    rules.EXACT,
)
_register_rule(
    "equal not_equal less less_equal greater greater_equal floor ceil rint trunc round around sign "
    "signbit copysign heaviside floor_divide logical_and logical_or logical_not logical_xor any "
    "all count_nonzero searchsorted digitize",
    rules.DECISION,
)
_register_rule("argmax argmin", rules.INDEX_SELECTION)
_register_rule("argsort argpartition", rules.UNSTABLE_SELECTION)
_register_rule("add subtract", rules.ADDITION)
_register_rule("sum nansum trace add.reduce", Rule(Kind.SUM))
_register_rule("cumsum cumulative_sum add.accumulate", rules.STORED_SCAN)
_register_rule(
    "matmul dot vdot vecdot inner outer tensordot einsum kron convolve correlate",
    Rule(Kind.CONTRACTION),
)


def _cast_to_accumulator(x: Any, dtype: Any = None) -> Any:
    default = np.float32 if x.dtype.itemsize < 4 and x.dtype.kind not in "biu" else x.dtype
    return x.astype(dtype or (np.float64 if x.dtype.kind in "biu" else default), copy=False)


def mean(x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    total = np.sum(_cast_to_accumulator(x, dtype), axis, keepdims=keepdims)
    return total / (x.size // max(total.size, 1))


def var(x: Any, axis: Any = None, dtype: Any = None, ddof: int = 0, keepdims: bool = False) -> Any:
    x = _cast_to_accumulator(x, dtype)
    total = np.sum(abs(x - mean(x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return total / max(x.size // max(total.size, 1) - ddof, 0)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_vector_norm = isinstance(axis, int) or x.ndim == 1
    if ord in (None, "fro") or (is_vector_norm and ord == 2):
        return np.sqrt(np.sum(abs(_cast_to_accumulator(x)) ** 2, axis, keepdims=keepdims))
    if is_vector_norm and ord == np.inf:
        return np.max(abs(x), axis, keepdims=keepdims)
    if is_vector_norm and ord > 0:
        return np.sum(abs(_cast_to_accumulator(x)) ** ord, axis, keepdims=keepdims) ** (1 / ord)
    return NotImplemented


def diff(x: Any, n: int = 1, axis: int = -1) -> Any:
    x = np.moveaxis(x, axis, 0)
    for _ in range(n):
        x = x[1:] - x[:-1]
    return np.moveaxis(x, 0, axis)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "mean": mean,
    "var": var,
    "std": lambda *args, **kwargs: np.sqrt(var(*args, **kwargs)),
    "norm": norm,
    "diff": diff,
    "remainder": lambda x, y: x - np.floor(x / y) * y,
    "fmod": lambda x, y: x - np.trunc(x / y) * y,
}
"""The tracer rounds each result to the dtype that NumPy's own function returns."""
