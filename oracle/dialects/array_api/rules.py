"""The Python array API standard, revision 2025.12. Rules cite its pages by title."""

from math import isinf
from typing import Any

from opconform.oracle import promotion
from opconform.oracle.dialects.array_api.special_cases import SPECIAL_CASES
from opconform.oracle.dialects.conventions import STANDARD_CONVENTIONS
from opconform.oracle.dialects.rule import Axis, Dialect, Rule
from opconform.oracle.dialects.shared import COMPONENTWISE, SHARED_RULES, VIEW
from opconform.oracle.dtypes import ALL, DTYPES, DType
from opconform.oracle.errors import InvalidAxis, Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.traits import Traits


def widen_integer(dtype: DType, traits: Traits) -> DType:
    """Return the accumulation dtype for an integer or boolean `dtype`.

    "sum": narrower integers widen to the default integer's width, and keep their signedness.
    """
    bits = max(dtype.bits, traits.default_integer.bits)
    return DTYPES[f"int{bits}" if dtype.signed or dtype.bits == 1 else f"uint{bits}"]


def check_scan(args: Arguments) -> None:
    """Check the axis of a scan.

    "cumulative_sum": the axis is optional only for a vector, and 0-d input is unspecified.
    """
    if not args["x"].shape:
        raise Unspecified("x must have at least 1 dimension, got shape ()")
    if args["axis"] is None and len(args["x"].shape) > 1:
        raise InvalidAxis(f"axis=None needs a 1-d x, got shape {args['x'].shape}")


def _check_vector_norm(args: Arguments) -> None:
    """Check `ord`: "vector_norm" defines ±inf by `max` and `min`, unspecified for no elements."""
    if isinstance(args["ord"], str):
        raise Unspecified(f"ord must be a number, got {args['ord']!r}")
    if isinf(args["ord"]) and 0 in args["extents"]:
        raise Unspecified(
            f"ord={args['ord']} is undefined for empty slices of shape {args['extents']}"
        )


def to_nested_lists(value: Any) -> Any:
    """Return `value` with its nested tuples converted to lists."""
    return list(map(to_nested_lists, value)) if isinstance(value, tuple) else value


_SCAN = Rule(axis=Axis.SINGLE, check=check_scan)
# "argmax" does not specify the result for NaN.
_SEARCH = Rule(axis=Axis.SINGLE, defaults={"propagates_nan": False})

_AXIS_ERRORS_IN_2025 = """
argmax argmin argsort concat count_nonzero cumulative_prod cumulative_sum flip max mean min moveaxis
permute_dims prod repeat roll sort squeeze std sum take_along_axis tensordot var
"""
# The functions whose page says "If provided an invalid axis, the function must raise an exception",
# or lists that under "Raises". No version says so of take, linalg.vector_norm or the transforms.
_AXIS_ERRORS_SINCE = {
    **dict.fromkeys(("all", "any", "expand_dims", "stack"), "2022.12"),
    "unstack": "2023.12",
    "diff": "2024.12",
    **dict.fromkeys(_AXIS_ERRORS_IN_2025.split(), "2025.12"),
}

ARRAY_API = Dialect(
    name="array-api",
    dtypes=tuple(dtype for dtype in ALL if not dtype.is_half),
    promote=promotion.promote_array_api,
    widen=widen_integer,
    floating=lambda dtype, traits: traits.default_floating,
    wraps=False,  # "Data Types": overflow is implementation-defined
    allows_flushing=True,  # "Data Types": subnormal behavior is implementation-defined
    empty_slice=Unspecified,  # "max": may raise or return a sentinel
    conventions=STANDARD_CONVENTIONS,
    axis_errors_since=_AXIS_ERRORS_SINCE,
    axis_tuple=Unspecified,
    malformed=Unspecified,
    lazy_copies=True,  # "Copy-view behavior"
    get_default_rule=lambda op: Rule(special=SPECIAL_CASES.get(op.name)),
    rules={
        # The "Special cases" of these functions treat the real and imaginary parts independently.
        "add": Rule(without=("alpha",), componentwise=True, inplace="operator.__iadd__"),
        "subtract": Rule(without=("alpha",), componentwise=True, inplace="operator.__isub__"),
        "abs": Rule(componentwise=True),
        "negative": Rule(componentwise=True),
        **dict.fromkeys(("positive", "conj", "real", "imag"), COMPONENTWISE),
        "where": Rule(componentwise=True),
        "sum": Rule(componentwise=True),
        "cumulative_sum": _SCAN.but(componentwise=True),
        "multiply": Rule(inplace="operator.__imul__", special=SPECIAL_CASES["multiply"]),
        "divide": Rule(inplace="operator.__itruediv__", special=SPECIAL_CASES["divide"]),
        # For integers these change nothing, and "Copy-view behavior" lets them return their input.
        **dict.fromkeys(("ceil", "floor", "trunc"), VIEW),
        "round": COMPONENTWISE,
        "clip": VIEW.but(mixes_dtypes=False, scalars=("min", "max")),
        "nextafter": Rule(mixes_dtypes=False),
        # "Copy-view behavior" lets these return their input where the call is a no-op.
        **dict.fromkeys(("tile", "roll", "fft.fftshift", "fft.ifftshift", "tril", "triu"), VIEW),
        **{name: SHARED_RULES[name].but(may_alias=True) for name in ("concat", "stack", "repeat")},
        "asarray": Rule(converters={"x": to_nested_lists}),
        "searchsorted": Rule(scalars=("x2",)),
        "array.__complex__": SHARED_RULES["array.__complex__"].but(
            defaults={"nan_in_both_parts": True}
        ),
        "pow": Rule(inplace="operator.__ipow__"),
        "cumulative_prod": _SCAN,
        "argmax": _SEARCH,
        "argmin": _SEARCH,
        "linalg.vector_norm": Rule(check=_check_vector_norm, accepts_invalid_calls=True),
    },
)
