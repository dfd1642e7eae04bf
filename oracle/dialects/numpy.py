"""NumPy 2. Rules follow the docstring of each function, and NEP 50 for promotion."""

from dataclasses import replace
from math import inf

from opconform.oracle import promotion
from opconform.oracle.dialects.array_api.rules import check_scan, to_nested_lists, widen_integer
from opconform.oracle.dialects.array_api.special_cases import SPECIAL_CASES
from opconform.oracle.dialects.conventions import NUMPY_CONVENTIONS
from opconform.oracle.dialects.rule import Axis, Destination, Dialect, Rule
from opconform.oracle.dialects.shared import COMPONENTWISE, ONE_AXIS, SHARED_RULES
from opconform.oracle.dtypes import (
    ALL,
    BOOL,
    INTEGER,
    NUMERIC,
    REAL,
    DType,
    Kind,
    bool_,
    float32,
    float64,
    int64,
)
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.families.declaration import ELEMENTWISE, FFT, REDUCTION
from opconform.oracle.registry import DTypeAssignment, Op, Result
from opconform.oracle.tensors.array import Array

_SELECTING_METHODS = ("lower", "higher", "nearest")


def _to_floating(dtype: DType) -> DType:
    return dtype if dtype.is_floating else float64


def _infer_ufunc_loop_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment:
    """Return the dtypes of the narrowest floating ufunc loop that can represent `dtype`."""
    floating = promotion.get_smallest_floating(dtype)
    return floating, (floating,)


def _check_moment(args: Arguments) -> None:
    dtype = args["dtype"]
    if dtype and (not dtype.is_floating or Kind.COMPLEX in (dtype.kind, args["x"].dtype.kind)):
        raise Unspecified(
            f"dtype={dtype} for x of {args['x'].dtype}: dtype is documented only as the precision "
            "of a real floating computation"
        )


def _check_vector_norm(args: Arguments) -> None:
    if args["ord"] == -inf and 0 in args["extents"]:
        raise Unspecified(
            f"ord={args['ord']} is undefined for empty slices of shape {args['extents']}"
        )


def _check_norm(args: Arguments) -> None:
    """Check `ord` against the reduced axes: one axis is a vector norm, and two a matrix norm."""
    order, axis_count = args["ord"], len(args["extents"])
    if args["axis"] is None and order is None:
        return
    if axis_count not in (1, 2) or (axis_count == 1 and isinstance(order, str)):
        raise Invalid(f"ord={order!r} is invalid for a norm along {axis_count} axes")
    if axis_count == 2 and order not in (None, "fro", "nuc", 1, -1, 2, -2, inf, -inf):
        raise Invalid(f"ord={order!r} is invalid for a matrix norm")
    if axis_count == 2:
        check_spectral_norm(args)
    if 0 in args["extents"] and (order == -inf or (axis_count == 2 and order in (-1, -2))):
        raise Unspecified(
            f"ord={args['ord']} is undefined for empty slices of shape {args['extents']}"
        )


def check_spectral_norm(args: Arguments) -> None:
    if args["ord"] in ("nuc", 2, -2) and args["x"].dtype.is_half:
        raise Unspecified(
            f"ord={args['ord']!r} needs an SVD, which is unsupported for {args['x'].dtype}"
        )


def check_quantile_levels(args: Arguments) -> None:
    q = args["q"]
    if not all(0 <= level <= 1 for level in (q.flat.tolist() if isinstance(q, Array) else [q])):
        raise Invalid(f"q must be in [0, 1], got {q.flat.tolist() if isinstance(q, Array) else q}")


def _check_quantile(args: Arguments) -> None:
    check_quantile_levels(args)
    if 0 in args["extents"]:
        raise Unspecified(f"the quantile is undefined for empty slices of shape {args['extents']}")


def _check_nanquantile(args: Arguments) -> None:
    check_quantile_levels(args)
    if args["interpolation"] in _SELECTING_METHODS and not (
        args["x"].flat.size or args["x"].dtype.is_floating
    ):
        raise Unspecified(
            f"x of shape {args['x'].shape} is empty, and {args['x'].dtype} cannot represent the "
            "NaN result"
        )


def _infer_quantile_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment:
    """Return the dtypes of a quantile: selection keeps that of x, interpolation promotes with q."""
    if args["interpolation"] in _SELECTING_METHODS:
        return dtype, (dtype,)
    result = promotion.promote_numpy([args["x"], args["q"]])
    return result, (result,)


def _infer_bincount_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment | None:
    return None if args["weights"] is None else (float64, (float64,))


def _infer_histogram_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment:
    bins, weights = args["bins"], args["weights"]
    counts = float64 if args["density"] else int64 if weights is None else weights.dtype
    edges = bins.dtype if isinstance(bins, Array) else _to_floating(dtype)
    return _to_floating(dtype), (counts, edges)


def _infer_histogramdd_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment:
    """Return the dtypes of `histogramdd`.

    Edges have the dtype of their source: explicit edges, the data, or Python floats.
    """
    bins = args["bins"]
    has_edges = isinstance(bins, tuple) and any(isinstance(axis_bins, Array) for axis_bins in bins)
    from_data = args["range"] is None and args["x"].flat.size
    return _to_floating(dtype), (
        float64,
        _to_floating(dtype) if has_edges or from_data else float64,
    )


# Ufuncs cast to `out` by the "same_kind" rule. Reductions say only that it "is cast if necessary".
_UFUNC = Rule(accepts=ALL, out=Destination.CAST, inplace="out")
_REDUCTION = Rule(accepts=ALL, out=Destination.WIDER)
_ORDERED = _REDUCTION.but(accepts=REAL + BOOL)
_ARG_REDUCTION = _ORDERED.but(axis=Axis.SINGLE)
# The divisor is max(N − ddof, 0).
_VARIANCE = _REDUCTION.but(dtype=True, check=_check_moment, defaults={"clamps_divisor": True})
_SCAN = _REDUCTION.but(axis=Axis.SINGLE, check=check_scan, inplace="out")
# The docstrings promise float64 for narrower floats; the functions follow NEP 50, as `mean` does.
_QUANTILE = _REDUCTION.but(
    accepts=REAL,
    keywords={"interpolation": "method"},
    check=_check_quantile,
    typing=_infer_quantile_dtypes,
)
# Explicit bin edges may be returned without a copy.
_HISTOGRAM = Rule(accepts=(float32, float64, *INTEGER), may_alias=True)


# `out=` is checked only where it has the result's dtype.
_SAME_DTYPE_OUT = Rule(out=Destination.UNSPECIFIED)
_SORT = ONE_AXIS.but(accepts=REAL + BOOL, without=("descending",))
_SORT = _SORT.but(defaults={"stable": False, "sorts_nan_last": True})


_INT65 = replace(int64, name="int65", bits=65)
"""A dtype that represents every value of int64 and of uint64."""


def _infer_comparison_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment | None:
    """Return exact dtypes for comparing uint64 with a signed integer (NumPy 1.25 release notes)."""
    return (_INT65, (bool_,)) if _promotes_integers_to_float(args) else None


def _promotes_integers_to_float(args: Arguments) -> bool:
    x1, x2 = args["x1"], args["x2"]
    integers = all(isinstance(x, Array) and x.dtype.kind is Kind.INTEGER for x in (x1, x2))
    return integers and promotion.promote_numpy([x1, x2]).is_floating


def _infer_searchsorted_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment | None:
    """Return exact dtypes, since the docstring defines the result by `a[i-1] < v <= a[i]`."""
    return (_INT65, (int64,)) if _promotes_integers_to_float(args) else None


def check_type_is_dtype(args: Arguments) -> None:
    if isinstance(args["type"], Array):
        raise Unspecified(f"type must be a dtype, got an array of {args['type'].dtype}")


def _check_fft_sizes(args: Arguments) -> None:
    if args.get("out") and args["s"] is not None:
        raise Unspecified(
            f"out= cannot be combined with s={args['s']}: it must match the intermediate result "
            "along each axis"
        )


def _get_default_rule(op: Op) -> Rule:
    """Return the rule for an op without an entry in `rules`, by its family and result kind."""
    if op.family is FFT:
        return _SAME_DTYPE_OUT.but(defaults={"ignores_non_hermitian": True}, check=_check_fft_sizes)
    if op.family is not ELEMENTWISE:
        return _REDUCTION if op.family is REDUCTION else Rule()
    if op.results == (Result.FLOATING,) and len(op.operands) == 1:
        return _UFUNC.but(typing=_infer_ufunc_loop_dtypes, special=SPECIAL_CASES.get(op.name))
    if op.results == (Result.BOOL,) and op.name != "signbit":
        is_comparison = len(op.operands) == 2 and not op.name.startswith("logical")
        accepts = REAL + BOOL if op.dtypes == REAL else ALL if op.dtypes != BOOL else None
        return _UFUNC.but(
            accepts=accepts, typing=_infer_comparison_dtypes if is_comparison else None, inplace=""
        )
    return _UFUNC.but(accepts=None)


NUMPY = Dialect(
    name="numpy",
    dtypes=tuple(dtype for dtype in ALL if not dtype.is_extension),
    promote=promotion.promote_numpy,
    widen=widen_integer,
    floating=lambda dtype, traits: float64,
    empty_slice=Invalid,
    scalar_axis=Unspecified,  # ufunc reductions take it, and the others raise
    conventions=NUMPY_CONVENTIONS,
    max_rank=64,
    get_default_rule=_get_default_rule,
    rules={
        "add": _UFUNC.but(without=("alpha",), componentwise=True),
        "subtract": _UFUNC.but(
            without=("alpha",), componentwise=True, accepts=NUMERIC, rejects=BOOL
        ),
        "multiply": _UFUNC,
        "divide": _UFUNC,
        "floor_divide": _UFUNC.but(accepts=None, defaults={"matches_remainder": True}),
        "maximum": _UFUNC.but(accepts=REAL + BOOL),
        "minimum": _UFUNC.but(accepts=REAL + BOOL),
        "abs": _UFUNC,
        "negative": _UFUNC.but(accepts=NUMERIC, rejects=BOOL),
        # The reciprocal of an integer is an integer, and `round` is no ufunc.
        "reciprocal": _UFUNC.but(accepts=None),
        "round": Rule(),
        **dict.fromkeys(("sinc", "i0"), Rule()),  # Python functions, without `out=`
        "positive": _UFUNC.but(accepts=None, componentwise=True),
        "conj": _UFUNC.but(accepts=None, componentwise=True),
        "real": COMPONENTWISE,
        "imag": COMPONENTWISE,
        "clip": _SAME_DTYPE_OUT.but(scalars=("min", "max"), keywords={"min": "min", "max": "max"}),
        "where": Rule(componentwise=True),
        "sum": _REDUCTION.but(componentwise=True),
        "mean": _REDUCTION.but(dtype=True, check=_check_moment),
        "nanmean": _REDUCTION.but(dtype=True, check=_check_moment),
        "var": _VARIANCE,
        "std": _VARIANCE,
        "max": _ORDERED,
        "min": _ORDERED,
        "amax": _ORDERED,
        "amin": _ORDERED,
        "argmax": _ARG_REDUCTION,
        "argmin": _ARG_REDUCTION,
        "count_nonzero": Rule(),
        "linalg.vector_norm": Rule(accepts=ALL, check=_check_vector_norm),
        "norm": Rule("linalg.norm", accepts=ALL, check=_check_norm),
        "cumulative_sum": _SCAN.but(componentwise=True),
        "cumulative_prod": _SCAN,
        "median": _ORDERED,
        "nanmedian": _ORDERED,
        "quantile": _QUANTILE,
        "nanquantile": _QUANTILE.but(check=_check_nanquantile),
        "asarray": Rule(converters={"x": to_nested_lists}),
        "concat": SHARED_RULES["concat"].but(out=Destination.UNSPECIFIED),
        "stack": SHARED_RULES["stack"].but(out=Destination.UNSPECIFIED),
        "take": SHARED_RULES["take"].but(out=Destination.UNSPECIFIED),
        "take_along_axis": Rule(axis=Axis.SINGLE),  # for None, the input is flattened
        "meshgrid": Rule(variadic="arrays", mixes_dtypes=False),
        # Slice bounds are clipped as in Python.
        **{
            name: SHARED_RULES[name].but(defaults={"clips_slice_bounds": True})
            for name in ("array.__getitem__", "array.__setitem__")
        },
        "diagonal": Rule(may_alias=True),
        "sort": _SORT,
        "argsort": _SORT,
        "searchsorted": Rule(
            scalars=(), defaults={"sorts_nan_last": True}, typing=_infer_searchsorted_dtypes
        ),
        "isin": Rule(accepts=REAL, typing=_infer_comparison_dtypes),
        "matmul": _SAME_DTYPE_OUT,
        "linalg.matmul": Rule(),
        "vecdot": ONE_AXIS.but(accepts=NUMERIC),
        **{
            f"fft.{name}": ONE_AXIS.but(
                out=Destination.UNSPECIFIED, defaults={"ignores_non_hermitian": True}
            )
            for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        },
        "fft.fftfreq": Rule(without=("dtype",)),
        "fft.rfftfreq": Rule(without=("dtype",)),
        "linalg.matrix_norm": Rule(check=check_spectral_norm),
        "linalg.qr": Rule(defaults={"allows_rank_deficient": True}),
        "linalg.eigh": Rule(defaults={"ascending": True}),
        "linalg.eigvalsh": Rule(defaults={"ascending": True}),
        # NumPy returns a real dtype where all eigenvalues are real.
        "linalg.eig": Rule("cast_to_complex:linalg.eig", defaults={"normalized": True}),
        "linalg.eigvals": Rule("cast_to_complex:linalg.eigvals"),
        "linalg.pinv": Rule(defaults={"default_rtol": 1e-15}),
        "finfo": SHARED_RULES["finfo"].but(check=check_type_is_dtype),
        "iinfo": SHARED_RULES["iinfo"].but(check=check_type_is_dtype),
        "bincount": Rule(accepts=INTEGER + BOOL, typing=_infer_bincount_dtypes),
        "histogram": _HISTOGRAM.but(typing=_infer_histogram_dtypes),
        "histogramdd": _HISTOGRAM.but(typing=_infer_histogramdd_dtypes),
    },
)
