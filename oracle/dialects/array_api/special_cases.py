"""The standard's "Special cases" for complex elements: zeros, infinities and NaN.

Each row has the classes of the input's real and imaginary parts, then the two parts of the result.
The tables cover nonnegative imaginary parts, since f(conj z) = conj f(z). The first matching row
applies.
"""

from collections.abc import Callable
from itertools import product
from math import copysign, inf, isfinite, isinf, isnan

import gmpy2

from opconform.oracle.elementary import COMPLEX_ULPS
from opconform.oracle.scalar.bounded import ANY_VALUE, NAN, ExactZeroScalar, Scalar
from opconform.oracle.scalar.precision import ONE, ZERO, Number, get_current_arithmetic
from opconform.oracle.tensors.tensor import OutputElement, one_of

_VALUE_CLASSES: dict[str, Callable[[float], bool]] = {
    "0": lambda x: x == 0,
    "+0": lambda x: x == 0 and copysign(1, x) > 0,
    "1": lambda x: x == 1,
    "-1": lambda x: x == -1,
    "positive": lambda x: 0 < x < inf,
    "nonzero": lambda x: isfinite(x) and x != 0,
    "finite": isfinite,
    "inf": lambda x: x == inf,
    "-inf": lambda x: x == -inf,
    "±inf": isinf,
    "nan": isnan,
    "nonfinite": lambda x: not isfinite(x),
    "any": lambda x: True,
}

_LOGARITHMIC = """
    finite inf inf π/2 | -inf positive inf π | inf positive inf 0 | -inf inf inf 3π/4
    inf inf inf π/4 | ±inf nan inf nan | nan inf inf nan | finite nan nan nan | nan any nan nan"""
_EXPONENTIAL = """
    finite nonfinite nan nan | inf 0 inf 0 | inf nonzero inf·cos inf·sin | inf nonfinite ±inf nan
    nan 0 nan 0 | nan any nan nan"""
_TABLES = {
    "acos": """0 0 π/2 -0 | 0 nan π/2 nan | finite inf π/2 -inf | nonzero nan nan nan
        -inf positive π -inf | inf positive 0 -inf | -inf inf 3π/4 -inf | inf inf π/4 -inf
        ±inf nan nan ±inf | nan inf nan -inf | nan any nan nan""",
    "acosh": f"0 0 0 π/2 | +0 nan nan ±π/2 | 0 nan unspecified unspecified | {_LOGARITHMIC}",
    "asinh": """0 0 0 0 | positive inf inf π/2 | finite nan nan nan | inf positive inf 0
        inf inf inf π/4 | nan 0 nan 0 | nan inf ±inf nan | nan any nan nan""",
    "atanh": """0 0 0 0 | 0 nan 0 nan | 1 0 inf 0 | positive inf 0 π/2 | nonzero nan nan nan
        inf positive 0 π/2 | inf inf 0 π/2 | inf nan 0 nan | nan inf ±0 π/2 | nan any nan nan""",
    "cosh": """0 0 1 0 | 0 nonfinite nan ±0 | nonzero nonfinite nan nan | inf 0 inf 0
        inf nonzero inf·cos inf·sin | inf inf ±inf nan | inf nan inf nan | nan 0 nan ±0
        nan nonzero nan nan | nan nan nan nan""",
    "sinh": """0 0 0 0 | 0 nonfinite ±0 nan | positive nonfinite nan nan | inf 0 inf 0
        inf positive inf·cos inf·sin | inf nonfinite ±inf nan | nan 0 nan 0 | nan nonzero nan nan
        nan nan nan nan""",
    "tanh": """0 0 0 0 | 0 nonfinite 0 nan | nonzero nonfinite nan nan | inf positive 1 ±0
        inf nonfinite 1 ±0 | nan 0 nan 0 | nan any nan nan""",
    "exp": f"0 0 1 0 | -inf finite 0·cos 0·sin | -inf nonfinite ±0 ±0 | {_EXPONENTIAL}",
    "expm1": f"0 0 ±0 0 | -inf finite -1 0·sin | -inf nonfinite -1 ±0 | {_EXPONENTIAL}",
    "log": f"+0 0 -inf 0 | 0 0 -inf π | {_LOGARITHMIC}",
    "log1p": f"-1 0 -inf 0 | 0 0 ±0 0 | {_LOGARITHMIC}",
    "sqrt": """0 0 0 0 | any inf inf inf | finite nan nan nan | -inf positive 0 inf
        inf positive inf 0 | -inf nan nan ±inf | inf nan inf nan | nan any nan nan""",
}
_ROWS = {
    name: [row.split() for row in table.replace("\n", "|").split("|") if row.strip()]
    for name, table in _TABLES.items()
}
_PARITY = {"asinh": -1, "atanh": -1, "sinh": -1, "tanh": -1, "cosh": 1}
"""The factor c for which f(−z) = c · f(z)."""
_HYPERBOLIC_COUNTERPARTS = {
    "asin": "asinh",
    "atan": "atanh",
    "sin": "sinh",
    "tan": "tanh",
    "cos": "cosh",
}
"""For each f, the g for which f(z) = −i · g(i · z). For the cosine, f(z) = g(i · z)."""
_ANGLES = {"π": 1, "π/2": 0.5, "π/4": 0.25, "3π/4": 0.75}

Components = tuple[Number, Number]


def _parse_component(token: str, angle: float) -> list[Number]:
    """Return the values that a table token allows. `angle` is the argument of "·cos" and "·sin"."""
    if token.startswith("±"):
        return [sign * value for value in _parse_component(token[1:], angle) for sign in (1, -1)]
    magnitude, _, function = token.partition("·")
    if function:
        return [gmpy2.copy_sign(ONE * float(magnitude), getattr(gmpy2, function)(angle))]
    return [gmpy2.const_pi() * _ANGLES[token] if token in _ANGLES else ONE * float(token)]


def _look_up_results(name: str, re_input: float, im_input: float) -> list[Components] | None:
    """Return the allowed results for re_input + im_input · i, or None if no row matches."""
    if name in _HYPERBOLIC_COUNTERPARTS:
        rotated = _look_up_results(_HYPERBOLIC_COUNTERPARTS[name], -im_input, re_input)
        results = rotated if name == "cos" else rotated and [(im, -re) for re, im in rotated]
        # The standard writes a product with 1j, which need not keep the sign of a zero.
        signs = [
            [[component, -component] if component == 0 else [component] for component in parts]
            for parts in results or ()
        ]
        return results and [(re, im) for options in signs for re, im in product(*options)]
    if name in _PARITY and copysign(1, re_input) < 0 and not isnan(re_input):
        opposite = _look_up_results(name, -re_input, -im_input)
        return opposite and [(re * _PARITY[name], im * _PARITY[name]) for re, im in opposite]
    if copysign(1, im_input) < 0 and not isnan(im_input):
        conjugate = _look_up_results(name, re_input, -im_input)
        return conjugate and [(re, -im) for re, im in conjugate]
    for real_class, imaginary_class, real, imaginary in _ROWS[name]:
        if _VALUE_CLASSES[real_class](re_input) and _VALUE_CLASSES[imaginary_class](im_input):
            return (
                None
                if real == "unspecified"
                else [
                    *product(
                        _parse_component(real, im_input), _parse_component(imaginary, im_input)
                    )
                ]
            )
    return None


def _make_result(real: Number, imaginary: Number) -> Scalar:
    """Return a result with exact signed zeros, and a rounding error for multiples of π."""
    angles = [abs(part) for part in (real, imaginary) if gmpy2.is_finite(part) and abs(part) != 1]
    return ExactZeroScalar(
        gmpy2.mpc(real, imaginary),
        COMPLEX_ULPS * get_current_arithmetic().epsilon * sum(angles, ZERO),
    )


def _make_table_lookup(name: str) -> Callable[[Scalar], OutputElement | None]:
    """Return a `Rule.special` function that reads the table of the op `name`."""

    def look_up(z: Scalar) -> OutputElement | None:
        if z.error or (z.is_finite and z.value.imag and z.value.real):
            return None
        results = _look_up_results(name, float(z.value.real), float(z.value.imag))
        if results is None:
            return None if z.is_finite else ANY_VALUE
        return one_of([_make_result(*parts) for parts in results])

    return look_up


def _propagate_complex_nan(*zs: Scalar) -> OutputElement | None:
    """Return NaN if all components are NaN: the only specified non-finite product or quotient."""
    are_all_nan = all(
        z.is_complex and gmpy2.is_nan(z.value.real) and gmpy2.is_nan(z.value.imag) for z in zs
    )
    return NAN if are_all_nan else None


def _propagate_nan(z: Scalar) -> OutputElement | None:
    """Return NaN if either component of `z` is NaN."""
    return NAN if z.is_nan else None


SPECIAL_CASES: dict[str, Callable[..., OutputElement | None]] = {
    **{name: _make_table_lookup(name) for name in (*_TABLES, *_HYPERBOLIC_COUNTERPARTS)},
    **dict.fromkeys(("multiply", "divide", "square"), _propagate_complex_nan),
    "sign": _propagate_nan,
}
