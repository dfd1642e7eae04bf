"""PyTorch 2.

Rules follow each function's documentation and, where that is silent, the argument checks that all
devices have in common.
"""

from collections.abc import Callable
from math import inf

from opconform.oracle import promotion
from opconform.oracle.dialects.conventions import TORCH_CONVENTIONS
from opconform.oracle.dialects.numpy import check_quantile_levels
from opconform.oracle.dialects.rule import Axis, Destination, Dialect, Rule
from opconform.oracle.dialects.shared import COMPONENTWISE
from opconform.oracle.dialects.torch import float8, network_ops, special_ops, standard_ops
from opconform.oracle.dtypes import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATING,
    INTEGER,
    NUMERIC,
    REAL,
    DType,
    bool_,
    float32,
    float64,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.families.declaration import ELEMENTWISE, POOLING, REDUCTION
from opconform.oracle.ops.operators import SCALAR_OVERLOADS
from opconform.oracle.registry import DTypeAssignment, Op, Result
from opconform.oracle.tensors.array import Array

MAX_REDUCTION_RANK = 64


def _check_rank(args: Arguments) -> None:
    """Check the rank: axes are stored in a 64-bit set, which a full reduction does not need."""
    if len(args["x"].shape) > MAX_REDUCTION_RANK and args["axis"] not in (None, ()):
        raise Invalid(
            f"axis={args['axis']} needs x with at most {MAX_REDUCTION_RANK} dimensions, got "
            f"{len(args['x'].shape)}"
        )


def _check_subtract(args: Arguments) -> None:
    for name in ("x1", "x2"):
        operand = args[name]
        if isinstance(operand, bool) or (isinstance(operand, Array) and operand.dtype is bool_):
            raise Invalid(f"{name} is boolean, and subtract does not support bool")


def _check_scalar_overload(args: Arguments) -> None:
    if isinstance(args["x2"], Array | bool):
        raise Unspecified(
            f"x2 must be a Python number other than bool, got {type(args['x2']).__name__}"
        )


def _check_pow(args: Arguments) -> None:
    """Leave a negative integer power of an integer unspecified.

    The docs define no result. Eager mode raises for a Python exponent, but not for a tensor.
    """
    x1, x2 = args["x1"], args["x2"]
    if isinstance(x2, int) and x2 < 0 and not x1.dtype.is_floating:
        raise Unspecified(f"x2={x2} is a negative exponent for x1 of {x1.dtype}")


def _check_addcdiv(args: Arguments) -> None:
    if not (args["x1"].dtype.is_floating or args["x2"].dtype.is_floating):
        raise Invalid(f"x1 or x2 must be floating, got {args['x1'].dtype} and {args['x2'].dtype}")


def _check_alpha(args: Arguments) -> None:
    other = args.get("x2")
    if args.get("alpha", 1) != 1 and not isinstance(
        other[0] if isinstance(other, tuple) else other, Array
    ):
        raise Unspecified(f"alpha={args['alpha']} is not supported where x2 is a scalar")


def _check_clip(args: Arguments) -> None:
    limits = [args[name] for name in ("min", "max") if args[name] is not None]
    if len({isinstance(limit, Array) for limit in limits}) != 1:
        raise Unspecified(
            "min and max must not both be None, nor mix a tensor and a number: got "
            f"min: {type(args['min']).__name__} and max: {type(args['max']).__name__}"
        )


def _check_left_scalar(args: Arguments) -> None:
    if args.get("out") and not isinstance(args["x1"], Array):
        raise Unspecified(f"out= needs x1 to be a tensor, got {args['x1']!r}")


def _infer_sum_to_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment | None:
    """Return int64 for integers, unless no axis is summed and the input itself is returned."""
    return (
        None if dtype.is_floating or () != args["shape"] == args["x"].shape else (int64, (int64,))
    )


def _check_mean(args: Arguments) -> None:
    _check_rank(args)
    if args["dtype"] and not args["x"].dtype.is_floating:
        raise Unspecified(
            f"dtype={args['dtype']} for x of {args['x'].dtype} is supported by only some of the "
            "mean functions"
        )


def _check_norm(args: Arguments) -> None:
    """Check that `dtype` does not narrow, and that slices are non-empty for ord < 0 or inf."""
    _check_rank(args)
    x, order, dtype = args["x"], args["ord"], args["dtype"]
    if dtype and (
        dtype.kind is not x.dtype.kind or promotion.promote_numpy_pair(dtype, x.dtype) != dtype
    ):
        raise Invalid(f"dtype={dtype} would narrow x of {x.dtype}, or change its kind")
    if not isinstance(order, str | None) and (order < 0 or order == inf) and 0 in args["extents"]:
        raise Invalid(f"ord={order} is undefined for empty slices of shape {args['extents']}")


def _check_legacy_norm(args: Arguments) -> None:
    """Check the additional restrictions of `torch.norm` on the orders "fro" and "nuc"."""
    x, axis, order, axis_count = args["x"], args["axis"], args["ord"], len(args["extents"])
    if isinstance(order, str) and axis == ():
        raise Unspecified(f"axis=() is unspecified for ord={order!r}")
    if order == "nuc" and axis_count != 2:
        raise Invalid(f"ord='nuc' needs 2 axes, got {axis_count}")
    if order == "fro" and axis is not None and axis_count > 2:
        raise Invalid(f"ord='fro' needs at most 2 axes, got {axis_count}")
    if isinstance(order, str) and args["dtype"]:
        raise Unspecified(f"dtype={args['dtype']} is unspecified for ord={order!r}")
    if order == "nuc" and x.dtype.is_half:
        raise Unspecified(f"ord='nuc' needs an SVD, which is unsupported for {x.dtype}")
    _check_norm(args)


def _check_quantile(args: Arguments) -> None:
    x, q = args["x"], args["q"]
    if isinstance(q, Array) and (len(q.shape) > 1 or q.dtype is not x.dtype):
        raise Invalid(
            f"q must be 0-d or 1-d with the dtype of x ({x.dtype}), got shape {q.shape} and "
            f"{q.dtype}"
        )
    if not x.flat.size:
        raise Invalid(f"x must not be empty, got shape {x.shape}")
    if len(x.shape) == MAX_REDUCTION_RANK:
        raise Unspecified(f"x has {len(x.shape)} dimensions, the maximum, and q needs one more")
    check_quantile_levels(args)


def _check_median(args: Arguments) -> None:
    if args["axis"] is None and not args["x"].flat.size and not args["x"].dtype.is_floating:
        raise Unspecified(
            f"x of shape {args['x'].shape} is empty, and {args['x'].dtype} cannot represent the "
            "NaN result"
        )


def _select_variant(with_axis: str, without_axis: str) -> Callable[[Arguments], str]:
    """Return a `Rule.variant` function that selects a formula by whether `axis` is None."""
    return lambda args: without_axis if args["axis"] is None else with_axis


def _get_extreme_destination(args: Arguments) -> Destination:
    return Destination.WIDER if args["axis"] is None else Destination.EXACT


def _get_logical_destination(args: Arguments) -> Destination:
    """Return the `out=` behavior of `all` and `any`, which still accept uint8 for bool."""
    return Destination.UNSPECIFIED if args["out"].dtype in (bool_, uint8) else Destination.EXACT


def _infer_logical_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment | None:
    """Return uint8 for a uint8 input, whose dtype `all` and `any` preserve."""
    return (uint8, (uint8,)) if dtype is uint8 else None


def _infer_bincount_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment | None:
    if args["weights"] is None:
        return None
    result = float32 if args["weights"].dtype is float32 else float64
    return result, (result,)


# "Tensor Attributes": an out tensor may not be of a lower kind than the result.
_POINTWISE = Rule(accepts=ALL, out=Destination.CAST, inplace=".{}_")
# These ops do not promote, so `out` must have the result's dtype.
_UNPROMOTED = Rule(out=Destination.EXACT, inplace=".{}_")
_CLAMP = _POINTWISE.but(accepts=REAL, scalars=("x2",), out=Destination.UNSPECIFIED)
_PROMOTING = _POINTWISE.but(accepts=None)
_PAIRWISE = _PROMOTING.but(scalars=())
_TERNARY = _POINTWISE.but(accepts=None, scalars=())
# An empty list of dims reduces everything.
_REDUCTION = Rule(out=Destination.EXACT, empty_tuple="all", check=_check_rank)
_ACCUMULATING = _REDUCTION.but(out=Destination.WIDER)
_WITH_DIM = ("keepdims", "out")
_MEAN = _ACCUMULATING.but(dtype=True, rejects=INTEGER + BOOL, check=_check_mean)
# The divisor is max(0, N − correction).
_VARIANCE = _ACCUMULATING.but(
    accepts=FLOATING,
    rejects=INTEGER + BOOL,
    defaults={"correction": 1, "clamps_divisor": True},
)
_ORDERED = _REDUCTION.but(accepts=REAL + BOOL, rejects=COMPLEX)
_INDEXED = _ORDERED.but(axis=Axis.OMITTED, needs_axis=("keepdims",))
_ARG_REDUCTION = _ORDERED.but(accepts=REAL, axis=Axis.SINGLE)
_LOGICAL = _REDUCTION.but(
    empty_tuple="none", typing=_infer_logical_dtypes, out=_get_logical_destination
)
_NORM = _REDUCTION.but(dtype=True, rejects=INTEGER + BOOL, check=_check_norm)
_SCAN = Rule(accepts=ALL, axis=Axis.INTEGER, without=("include_initial",), out=Destination.WIDER)
# The median is the lower of two middle elements.
_MEDIAN = _INDEXED.but(
    accepts=REAL,
    needs_axis=_WITH_DIM,
    check=_check_median,
    variant=_select_variant("lower_median_with_index", "lower_median"),
)
_QUANTILE = Rule(
    accepts=(float32, float64),
    rejects=INTEGER + BOOL + COMPLEX,
    axis=Axis.SINGLE,
    out=Destination.EXACT,
    check=_check_quantile,
)
_HISTOGRAM = Rule(
    accepts=(float32, float64), keywords={"weights": "weight"}, required=("bins",), may_alias=True
)


def _get_default_rule(op: Op) -> Rule:
    """Return the rule for an op without an entry in `rules`, by its family and result kind."""
    if op.family is POOLING:
        return Rule(f"nn.functional.{op.name}")
    if op.family is not ELEMENTWISE:
        return _REDUCTION if op.family is REDUCTION else Rule()
    if op.results == (Result.FLOATING,):
        # Correct rounding is not documented, and sqrt and division by a scalar do not achieve it.
        return _POINTWISE.but(accepts=op.dtypes + INTEGER + BOOL, correctly_rounded=False)
    return _UNPROMOTED


def make_foreach_rule(op: Op, element_rule: Rule) -> Rule:
    """Return the rule of a foreach op: that of its element op, without axes and `out=`."""
    return Rule(
        function=f"_{op.name}",
        positional=("value",),
        without=element_rule.without,
        accepts=element_rule.accepts,
        rejects=element_rule.rejects,
        mixes_dtypes=element_rule.mixes_dtypes,
        dtype=element_rule.dtype,
        check=_check_alpha,
        inplace="{}_" if op.foreach and op.foreach.op.family is ELEMENTWISE else "",
    )


TORCH = Dialect(
    name="torch",
    # "Tensor Attributes" gives the wider unsigned integers only limited support.
    dtypes=tuple(dtype for dtype in ALL if dtype not in (uint16, uint32, uint64)),
    promote=promotion.promote_torch,
    widen=lambda dtype, traits: int64,
    floating=lambda dtype, traits: float32,
    keywords={"axis": "dim", "keepdims": "keepdim"},
    rounds_operands=False,  # kernels keep a scalar operand in their working precision
    conventions=TORCH_CONVENTIONS,
    scalar_axis=None,
    resizes_out=True,
    negative_strides=False,
    max_required_rank=MAX_REDUCTION_RANK,
    float8_casts=float8.CAST_RULE,
    may_lack_float8_kernel=float8.may_lack_kernel,
    get_default_rule=_get_default_rule,
    rules={
        **standard_ops.RULES,
        **network_ops.RULES,
        "scaled_mm": float8.SCALED_MM,
        **special_ops.RULES,
        "add": _POINTWISE,
        "subtract": _POINTWISE.but(accepts=NUMERIC, rejects=BOOL, check=_check_subtract),
        "multiply": _POINTWISE,
        "pow": _POINTWISE.but(accepts=NUMERIC, check=_check_pow),
        **{
            name: Rule(
                f"ops.aten.{overload}",
                accepts=REAL if name == "div_scalar" else NUMERIC,
                scalars=("x2",),
                passes_defaults=True,
                typing=network_ops.infer_div_dtypes if name == "div_scalar" else None,
                correctly_rounded=not name.startswith("div"),
                check=_check_scalar_overload,
            )
            for name, overload in SCALAR_OVERLOADS.items()
        },
        "maximum": _POINTWISE.but(accepts=REAL + BOOL, rejects=COMPLEX, scalars=(), inplace=""),
        "minimum": _POINTWISE.but(accepts=REAL + BOOL, rejects=COMPLEX, scalars=(), inplace=""),
        **{
            name: _POINTWISE.but(function=torch_name, accepts=accepts, scalars=("x2",), inplace="")
            for name, torch_name, accepts in (
                ("equal", "eq", ALL),
                ("not_equal", "ne", ALL),
                ("less", "lt", REAL + BOOL),
                ("less_equal", "le", REAL + BOOL),
                ("greater", "gt", REAL + BOOL),
                ("greater_equal", "ge", REAL + BOOL),
            )
        },
        **dict.fromkeys(("isnan", "isinf", "isfinite"), Rule(accepts=ALL)),
        "signbit": Rule(out=Destination.EXACT),
        **{f"logical_{name}": _PAIRWISE for name in ("and", "or", "xor", "not")},
        **{
            f"bitwise_{name}": _PROMOTING.but(check=_check_left_scalar)
            for name in ("and", "or", "xor", "left_shift", "right_shift")
        },
        "bitwise_invert": _UNPROMOTED.but(function="bitwise_not"),
        "floor_divide": _PROMOTING.but(check=_check_left_scalar),
        "remainder": _PROMOTING.but(
            check=_check_left_scalar,
            defaults={"rounds_intermediates": True},
            correctly_rounded=False,
        ),
        "atan2": _PAIRWISE,
        "hypot": _PAIRWISE,
        "nextafter": _PAIRWISE,
        "logaddexp": _PAIRWISE.but(inplace=""),
        "copysign": _PAIRWISE.but(scalars=("x2",)),
        "clip": _CLAMP.but(
            scalars=("min", "max"), keywords={"min": "min", "max": "max"}, check=_check_clip
        ),
        "square": _PROMOTING.but(out=Destination.UNSPECIFIED),
        **dict.fromkeys(("positive", "conj", "real", "imag"), COMPONENTWISE),
        "clamp_min": _CLAMP,
        "clamp_max": _CLAMP,
        "lerp": _TERNARY.but(mixes_dtypes=False, scalars=("weight",), out=Destination.UNSPECIFIED),
        "addcmul": _TERNARY,
        "addcdiv": _TERNARY.but(check=_check_addcdiv),
        "abs": _UNPROMOTED.but(out=Destination.UNSPECIFIED),
        "negative": _UNPROMOTED.but(rejects=BOOL),
        "round": _UNPROMOTED.but(accepts=REAL),
        "sign": _UNPROMOTED.but(accepts=REAL + BOOL, rejects=COMPLEX, defaults={"nan_result": 0}),
        **dict.fromkeys(("softmax", "log_softmax"), Rule(axis=Axis.INTEGER, dtype=True)),
        "sum_to": Rule(
            "Tensor.sum_to_size",
            keywords={"shape": "size"},
            accepts=ALL,
            typing=_infer_sum_to_dtypes,
            may_alias=True,
        ),
        "prelu": Rule("nn.functional.prelu", mixes_dtypes=False),
        # The adapter implements this with sparse_coo_tensor and sparse.addmm.
        "sparse_linear": Rule(mixes_dtypes=False),
        "where": Rule(componentwise=True),
        "sum": _ACCUMULATING.but(accepts=ALL, needs_axis=_WITH_DIM),
        "prod": _ACCUMULATING.but(accepts=ALL, axis=Axis.OMITTED, needs_axis=_WITH_DIM),
        "nansum": _ACCUMULATING.but(accepts=REAL + BOOL),
        "mean": _MEAN.but(needs_axis=("keepdims",)),
        "nanmean": _MEAN,
        "var": _VARIANCE,
        "std": _VARIANCE,
        "var_mean": _VARIANCE.but(out=None),
        "std_mean": _VARIANCE.but(out=None),
        "logsumexp": _ACCUMULATING.but(accepts=ALL, axis=Axis.TUPLE, empty_tuple="unspecified"),
        "all": _LOGICAL,
        "any": _LOGICAL,
        "count_nonzero": _REDUCTION.but(without=("keepdims",), out=None),
        "max": _INDEXED.but(
            variant=_select_variant("max_with_index", "max"), out=_get_extreme_destination
        ),
        "min": _INDEXED.but(
            variant=_select_variant("min_with_index", "min"), out=_get_extreme_destination
        ),
        "amax": _ORDERED,
        "amin": _ORDERED,
        "aminmax": _ORDERED.but(axis=Axis.SINGLE),
        "argmax": _ARG_REDUCTION,
        "argmin": _ARG_REDUCTION,
        "linalg.vector_norm": _NORM,
        # For a numeric p, it is a vector norm along any number of dims.
        "norm": _NORM.but(
            keywords={"ord": "p"},
            defaults={"ord": "fro"},
            needs_axis=_WITH_DIM,
            check=_check_legacy_norm,
            variant=lambda a: "norm" if isinstance(a["ord"], str | None) else "linalg.vector_norm",
        ),
        "cumulative_sum": _SCAN.but(function="cumsum", inplace=".{}_"),
        "cumulative_prod": _SCAN.but(function="cumprod", inplace=".{}_"),
        "logcumsumexp": Rule(axis=Axis.INTEGER, out=Destination.EXACT),
        "median": _MEDIAN,
        "nanmedian": _MEDIAN.but(defaults={"skips_nan": True}),
        "mode": _INDEXED.but(defaults={"axis": -1}, needs_axis=(), check=None),
        "quantile": _QUANTILE,
        "nanquantile": _QUANTILE,
        "bincount": Rule(rejects=FLOATING, typing=_infer_bincount_dtypes),
        "histogram": _HISTOGRAM.but(out=Destination.EXACT),
        "histogramdd": _HISTOGRAM.but(
            converters={"range": lambda ranges: ranges and sum(ranges, ())}
        ),
    },
)
