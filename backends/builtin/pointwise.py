"""Elementwise kernels."""

from collections.abc import Callable, Sequence
from math import log
from typing import Any

Array = Any
KernelResult = tuple[Any, Callable[..., Sequence[Any]]]
"""A result and its pullback."""


def sum_to(xp: Any, x: Array, shape: tuple[int, ...]) -> KernelResult:
    """Sum `x` over the broadcast axes. An axis of size 0 is summed too, which gives zeros."""
    leading = x.ndim - len(shape)
    if leading < 0 or any(n not in (1, m) for n, m in zip(shape, x.shape[leading:], strict=True)):
        raise ValueError(f"shape={shape} does not broadcast to the shape of x {x.shape}")
    broadcast_axes = [
        axis for axis, n in enumerate(shape, leading) if n == 1 and x.shape[axis] != 1
    ]
    summed = x.sum(axis=(*range(leading), *broadcast_axes), keepdims=True)
    return summed.reshape(shape), lambda g: [xp.broadcast_to(g, x.shape)]


def _make_kernel(
    forward: str | Callable[..., Array], derivatives: Callable[..., Sequence[Array]]
) -> Any:
    """Return a kernel. `derivatives` maps the result and operands to each partial derivative."""

    def kernel(xp: Any, *operands: Array, **options: Any) -> KernelResult:
        y = (
            getattr(xp, forward)(*operands)
            if isinstance(forward, str)
            else forward(xp, *operands, **options)
        )

        def pullback(g: Array) -> list[Array]:
            pairs = zip(operands, derivatives(xp, y, *operands, **options), strict=True)
            return [
                sum_to(xp, xp.asarray(g * derivative), getattr(x, "shape", ()))[0]
                for x, derivative in pairs
            ]

        return y, pullback

    return kernel


def _make_unary_kernel(
    forward: str | Callable[..., Array], derivative: Callable[..., Array]
) -> Any:
    return _make_kernel(forward, lambda xp, y, x: [derivative(xp, y, x)])


def _selection_derivatives(selects_first: Array, selects_second: Array) -> list[Array]:
    """Return the partial derivatives of `maximum` or `minimum`. A tie is split evenly."""
    fraction = 1.0 * selects_first + 0.5 * ~(selects_first | selects_second)
    return [fraction, 1 - fraction]


def _compute_power(xp: Any, a: Array, b: Array) -> Array:
    base, exponent = (xp.asarray(operand, xp.result_type(a, b)) for operand in (a, b))
    # NumPy computes a power of 0.5 as a square root, which differs at −0 and −inf.
    unsigned = (exponent == 0.5) & ((base == 0) | xp.isinf(base))
    return xp.power(xp.where(unsigned, abs(base), base), exponent)


def _power_derivatives(xp: Any, y: Array, a: Array, b: Array) -> list[Array]:
    base, exponent = xp.asarray(a, y.dtype), xp.asarray(b, y.dtype)
    return [
        xp.where(exponent == 0, 0, exponent * base ** (exponent - 1)),
        xp.where((base == 0) & (exponent > 0), 0, y * xp.log(base)),
    ]


def _compute_lerp(xp: Any, a: Array, b: Array, t: Array) -> Array:
    return a + t * (b - a)


KERNELS = {
    "sum_to": sum_to,
    "add": _make_kernel("add", lambda xp, y, a, b: [1, 1]),
    "subtract": _make_kernel("subtract", lambda xp, y, a, b: [1, -1]),
    "multiply": _make_kernel("multiply", lambda xp, y, a, b: [b, a]),
    "divide": _make_kernel("divide", lambda xp, y, a, b: [1 / xp.asarray(b, y.dtype), -y / b]),
    "pow": _make_kernel(_compute_power, _power_derivatives),
    "maximum": _make_kernel("maximum", lambda xp, y, a, b: _selection_derivatives(a > b, a < b)),
    "minimum": _make_kernel("minimum", lambda xp, y, a, b: _selection_derivatives(a < b, a > b)),
    "where": _make_kernel("where", lambda xp, y, condition, a, b: [0, condition, ~condition]),
    "lerp": _make_kernel(_compute_lerp, lambda xp, y, a, b, t: [1 - t, t, b - a]),
    "addcmul": _make_kernel(
        lambda xp, x, a, b, value=1: x + value * a.astype(xp.result_type(x, a, b)) * b,
        lambda xp, y, x, a, b, value=1: [1, value * b, value * a],
    ),
    "addcdiv": _make_kernel(
        lambda xp, x, a, b, value=1: x + value * (a.astype(xp.result_type(x, a, b)) / b),
        lambda xp, y, x, a, b, value=1: [1, value / b, -value * (a / b) / b],
    ),
    "negative": _make_unary_kernel("negative", lambda xp, y, x: -1),
    "abs": _make_unary_kernel("abs", lambda xp, y, x: xp.sign(x)),
    "reciprocal": _make_unary_kernel("reciprocal", lambda xp, y, x: -y * y),
    "sqrt": _make_unary_kernel("sqrt", lambda xp, y, x: 0.5 / y),
    "rsqrt": _make_unary_kernel(lambda xp, x: 1 / xp.sqrt(x), lambda xp, y, x: -0.5 * y / x),
    "exp": _make_unary_kernel("exp", lambda xp, y, x: y),
    "expm1": _make_unary_kernel("expm1", lambda xp, y, x: xp.exp(x)),
    "log": _make_unary_kernel("log", lambda xp, y, x: 1 / x),
    "log1p": _make_unary_kernel("log1p", lambda xp, y, x: 1 / (1 + x)),
    "log2": _make_unary_kernel("log2", lambda xp, y, x: 1 / (x * log(2))),
    "log10": _make_unary_kernel("log10", lambda xp, y, x: 1 / (x * log(10))),
    "sin": _make_unary_kernel("sin", lambda xp, y, x: xp.cos(x)),
    "cos": _make_unary_kernel("cos", lambda xp, y, x: -xp.sin(x)),
    "tan": _make_unary_kernel("tan", lambda xp, y, x: xp.cos(x) ** -2),
    "asin": _make_unary_kernel("arcsin", lambda xp, y, x: ((1 - x) * (1 + x)) ** -0.5),
    "acos": _make_unary_kernel("arccos", lambda xp, y, x: -(((1 - x) * (1 + x)) ** -0.5)),
    "atan": _make_unary_kernel("arctan", lambda xp, y, x: 1 / (1 + x * x)),
    "sinh": _make_unary_kernel("sinh", lambda xp, y, x: xp.cosh(x)),
    "cosh": _make_unary_kernel("cosh", lambda xp, y, x: xp.sinh(x)),
    "tanh": _make_unary_kernel("tanh", lambda xp, y, x: xp.cosh(x) ** -2),
    "sigmoid": _make_unary_kernel(
        lambda xp, x: 1 / (1 + xp.exp(-x)), lambda xp, y, x: y / (1 + xp.exp(x))
    ),
    "frac": _make_unary_kernel(lambda xp, x: x - xp.trunc(x), lambda xp, y, x: 1),
    **{
        name: _make_unary_kernel(name, lambda xp, y, x: 0)
        for name in ("ceil", "floor", "trunc", "sign")
    },
    "round": _make_unary_kernel("rint", lambda xp, y, x: 0),
}
