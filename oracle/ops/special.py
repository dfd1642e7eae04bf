"""The special functions. `oracle.special` defines their values, bounds and derivatives."""

from collections.abc import Callable
from typing import Annotated, Any

from opconform.oracle.dtypes import REAL_FLOATING
from opconform.oracle.errors import Unspecified
from opconform.oracle.families.declaration import F, elementwise
from opconform.oracle.ops.elementwise import clip
from opconform.oracle.registry import Choices, Result
from opconform.oracle.scalar.bounded import INF, Scalar, mark_gradient_unconstrained, to_scalar
from opconform.oracle.special import (
    bessel,
    gamma,
    incomplete_gamma,
    integrals,
    logarithms,
    normal,
    zeta,
)
from opconform.oracle.special.definition import Function

_SCIPY = ("scipy",)
_WITH_TORCH = ("torch", "scipy")
_WITH_NUMPY = ("numpy", "torch", "scipy")

SPECIAL_FUNCTIONS: list[str] = []
"""The names of the ops of this module."""


def _declare_op(
    name: str, dialects: tuple[str, ...] = _WITH_TORCH, **properties: Any
) -> Callable[[F], F]:
    """Return the decorator for one op. Sweeps test its values, so it needs few random calls."""
    SPECIAL_FUNCTIONS.append(name)
    return elementwise(
        REAL_FLOATING,
        Result.FLOATING,
        name=name,
        dialects=dialects,
        signed_zeros=False,
        call_count_factor=0.04,
        **properties,
    )


def _register_unary(
    name: str, function: Function, summary: str, *dialects: tuple[str, ...], domain: str = "any"
) -> None:
    def formula(x: Scalar) -> Scalar:
        return function(x)

    formula.__doc__ = summary
    _declare_op(name, *dialects, domain=domain)(formula)


def _register_binary(
    name: str, function: Function, summary: str, *dialects: tuple[str, ...]
) -> None:
    def formula(x1: Scalar, x2: Scalar) -> Scalar:
        return function(x1, x2)

    formula.__doc__ = summary
    _declare_op(name, *dialects, domain="moderate")(formula)


_register_unary("gamma", gamma.gamma, "Return Γ(x).", _SCIPY)
_register_unary("digamma", gamma.digamma, "Return ψ(x), the derivative of log Γ(x).")


@_declare_op("polygamma")
def polygamma(n: Annotated[int, Choices((1, 2, 0, 3, 4, 9))], x: Scalar) -> Scalar:
    """Return the n-th derivative of digamma."""
    if not (isinstance(n, int) and n >= 0):
        raise Unspecified(f"n must be an integer of at least 0, got {n!r}")
    return zeta.get_polygamma(n)(x) if n else gamma.digamma(x)


_register_binary("beta", gamma.beta, "Return Γ(x1) · Γ(x2) / Γ(x1 + x2).", _SCIPY)
_register_binary("betaln", gamma.betaln, "Return the logarithm of |beta(x1, x2)|.", _SCIPY)
_register_binary(
    "gammainc",
    incomplete_gamma.gammainc,
    "Return the regularized lower incomplete gamma function, with shape x1, at x2.",
)
_register_binary(
    "gammaincc", incomplete_gamma.gammaincc, "Return 1 − gammainc(x1, x2), accurate in the tail."
)
_register_binary("zeta", zeta.zeta, "Return Hurwitz's sum of (x2 + k) ** −x1 over k ≥ 0.")

_register_unary("erfinv", normal.erfinv, "Return the inverse of erf.", domain="unit")
_register_unary("erfcx", normal.erfcx, "Return exp(x²) · erfc(x).")
_register_unary("dawsn", normal.dawsn, "Return Dawson's integral.", _SCIPY)
_register_unary("ndtr", normal.ndtr, "Return the standard normal distribution function.")
_register_unary("log_ndtr", normal.log_ndtr, "Return log(ndtr(x)), accurate in both tails.")
_register_unary("ndtri", normal.ndtri, "Return the inverse of ndtr.", domain="unit")


@_declare_op("logit", domain="unit")
def logit(
    x: Scalar, *, eps: Annotated[float | None, Choices((None, 0.125, 0.01))] = None
) -> Scalar:
    """Return log(x / (1 − x)). With eps, x is first clamped to [eps, 1 − eps]."""
    return logarithms.logit(x if eps is None else clip(x, to_scalar(eps), 1 - to_scalar(eps)))


_register_binary("xlogy", logarithms.xlogy, "Return x1 · log(x2), which is 0 where x1 is 0.")
_register_binary(
    "xlog1py", logarithms.xlog1py, "Return x1 · log(1 + x2), which is 0 where x1 is 0."
)


@_declare_op("entr", domain="positive")
def entr(x: Scalar) -> Scalar:
    """Return −x · log(x), which is 0 at 0 and −inf below 0."""
    if x.value < 0:
        return mark_gradient_unconstrained([x], Scalar(-INF.value))
    return -logarithms.xlogy(x, x)


_register_binary(
    "rel_entr",
    logarithms.rel_entr,
    "Return x1 · log(x1 / x2), which is 0 where x1 is 0, and inf outside the domain.",
    _SCIPY,
)

_register_unary("sinc", bessel.sinc, "Return sin(πx) / (πx), which is 1 at 0.", _WITH_NUMPY)
_register_unary(
    "i0", bessel.get_modified_bessel_i(0), "Return the modified Bessel function I₀.", _WITH_NUMPY
)
_register_unary("i1", bessel.get_modified_bessel_i(1), "Return the modified Bessel function I₁.")
_register_unary("i0e", bessel.i0e, "Return exp(−|x|) · I₀(x).")
_register_unary("i1e", bessel.i1e, "Return exp(−|x|) · I₁(x).")
_register_unary("j0", bessel.j0, "Return the Bessel function J₀.")
_register_unary("j1", bessel.j1, "Return the Bessel function J₁.")
_register_unary("y0", bessel.y0, "Return the Bessel function Y₀.", domain="positive")
_register_unary("y1", bessel.y1, "Return the Bessel function Y₁.", domain="positive")
_register_unary("k0", bessel.k0, "Return the modified Bessel function K₀.", domain="positive")
_register_unary("k1", bessel.k1, "Return the modified Bessel function K₁.", domain="positive")
_register_unary("k0e", bessel.k0e, "Return exp(x) · K₀(x).", domain="positive")
_register_unary("k1e", bessel.k1e, "Return exp(x) · K₁(x).", domain="positive")

_register_unary("expi", integrals.expi, "Return the exponential integral Ei.", _SCIPY)
_register_unary(
    "exp1", integrals.exp1, "Return the exponential integral E₁.", _SCIPY, domain="positive"
)
_register_unary(
    "spence", integrals.spence, "Return the dilogarithm Li₂(1 − x).", _SCIPY, domain="positive"
)
