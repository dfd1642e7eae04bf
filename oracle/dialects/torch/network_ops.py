"""torch's rules for neural network layers and the rest of Core ATen. They follow its docs."""

from collections.abc import Callable
from typing import Any

from opconform.oracle.dialects.rule import Axis, Destination, Rule
from opconform.oracle.dialects.shared import ONE_AXIS, VIEW
from opconform.oracle.dtypes import DType, float32, float64
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.registry import DTypeAssignment
from opconform.oracle.tensors.array import Array


def _require_dtype_of_x(*names: str) -> Callable[[Arguments], None]:
    """Return a check that the optional operands `names` have the dtype of x."""

    def check(args: Arguments) -> None:
        for name in names:
            if args[name] is not None and args[name].dtype is not args["x"].dtype:
                raise Unspecified(
                    f"{name} must be {args['x'].dtype} like x, got {args[name].dtype}"
                )

    return check


def _check_offsets_dtype(args: Arguments) -> None:
    if args["offsets"] is not None and args["offsets"].dtype is not args["indices"].dtype:
        raise Unspecified(
            f"offsets must be {args['indices'].dtype} like indices, got {args['offsets'].dtype}"
        )


def _check_factors(args: Arguments) -> None:
    if not args["x"].dtype.is_floating and any(args[name] % 1 for name in ("alpha", "beta")):
        raise Unspecified(
            f"alpha={args['alpha']} and beta={args['beta']} must be integers for x of "
            f"{args['x'].dtype}"
        )


def _check_scalar_value(args: Arguments) -> None:
    if isinstance(args["values"], Array):
        raise Unspecified(f"values must be a number, got an array of shape {args['values'].shape}")


def _check_fill_value(args: Arguments) -> None:
    value = args["fill_value"]
    if isinstance(value, complex) or (isinstance(value, int) and float(value) != value):
        raise Unspecified(f"fill_value={value!r} is not exactly representable as a Python float")


def infer_div_dtypes(args: Arguments, dtype: DType) -> DTypeAssignment | None:
    """Return float32 for the true division of integers, and otherwise None."""
    return None if args["rounding_mode"] or dtype.is_floating else (float32, (float32,))


def _make_functional_rule(name: str, **fields: Any) -> Rule:
    return Rule(f"nn.functional.{name}", **{"mixes_dtypes": False, **fields})


def _make_aten_rule(name: str, **fields: Any) -> Rule:
    return Rule(f"ops.aten.{name}", **{"mixes_dtypes": False, **fields})


_CASTING = Rule(out=Destination.CAST, inplace=".{}_")
_PRODUCT = Rule(mixes_dtypes=False, out=Destination.UNSPECIFIED)
_ALONG_AXIS = Rule(mixes_dtypes=False, axis=Axis.INTEGER)
_SCATTER = _ALONG_AXIS.but(
    positional=("axis", "indices", "values"), inplace=".{}_", out=Destination.UNSPECIFIED
)
_AFFINE_KEYWORDS = {"weight": "weight", "bias": "bias"}
_BATCH_NORM = Rule(mixes_dtypes=False, check=_require_dtype_of_x("running_mean", "running_var"))
_WEIGHTED: dict[str, Any] = {"check": _require_dtype_of_x("weight")}
_SLICE = ONE_AXIS.but(mixes_dtypes=False)

RULES = {
    **{
        name: _make_functional_rule(name, inplace=f"ops.aten.{name}_")
        for name in [
            "relu",
            "relu6",
            "leaky_relu",
            "hardtanh",
            "celu",
            "selu",
            "gelu",
            "silu",
            "mish",
            "hardsigmoid",
            "hardswish",
        ]
    },
    "elu": _make_aten_rule("elu", inplace="{}_"),
    "softplus": _make_functional_rule("softplus"),
    "log_sigmoid": _make_functional_rule("logsigmoid"),
    "glu": _make_functional_rule("glu", axis=Axis.OMITTED),
    "div": _CASTING.but(scalars=("x2",), typing=infer_div_dtypes, out=Destination.UNSPECIFIED),
    "fmod": _CASTING.but(scalars=("x2",)),
    "gcd": _CASTING.but(scalars=()),
    "lcm": _CASTING.but(scalars=()),
    "ldexp": _CASTING.but(out=Destination.UNSPECIFIED),
    "histc": Rule(out=Destination.UNSPECIFIED),
    "topk": ONE_AXIS.but(out=Destination.UNSPECIFIED),
    "mm": _PRODUCT,
    "bmm": _PRODUCT,
    "addmm": _PRODUCT.but(inplace=".{}_", check=_check_factors),
    "linear": _make_functional_rule("linear"),
    "cdist": Rule(mixes_dtypes=False),
    "pdist": _make_functional_rule("pdist"),
    **{
        f"{name}{rank}d": _make_functional_rule(f"{name}{rank}d")
        for name in ("conv", "conv_transpose")
        for rank in (1, 2, 3)
    },
    "col2im": _make_functional_rule("fold"),
    "avg_pool1d": _make_functional_rule("avg_pool1d", without=("divisor_override",)),
    # Its CPU kernel has no half precision.
    "avg_pool3d": _make_functional_rule("avg_pool3d", accepts=(float32, float64)),
    "layer_norm": _make_functional_rule(
        "layer_norm", keywords=_AFFINE_KEYWORDS, required=("normalized_shape",)
    ),
    "native_layer_norm": Rule(
        mixes_dtypes=False,
        keywords=_AFFINE_KEYWORDS,
        required=("normalized_shape",),
        passes_defaults=True,
    ),
    "rms_norm": _make_functional_rule(
        "rms_norm", keywords={"weight": "weight"}, required=("normalized_shape",)
    ),
    "group_norm": _make_functional_rule("group_norm", keywords=_AFFINE_KEYWORDS),
    # The adapter has a function of each of these names, which makes the call.
    "native_group_norm": Rule(mixes_dtypes=False),
    "batch_norm": _BATCH_NORM,
    "native_batch_norm": _BATCH_NORM.but(accepts_invalid_calls=True),  # its callers check the sizes
    "clone": Rule(),
    "as_strided": Rule(),
    "resize": Rule(),
    "empty_strided": Rule(),
    "scaled_dot_product_attention": _make_functional_rule(
        "scaled_dot_product_attention", keywords={"mask": "attn_mask", "bias": "attn_mask"}
    ),
    "embedding": _make_functional_rule("embedding", positional=("indices", "weight")),
    "embedding_bag": _make_functional_rule(
        "embedding_bag", positional=("indices", "weight"), check=_check_offsets_dtype
    ),
    "interpolate": _make_functional_rule("interpolate", may_alias=True),
    "grid_sample": _make_functional_rule("grid_sample"),
    "mse_loss": _make_functional_rule("mse_loss"),
    "nll_loss": _make_functional_rule("nll_loss", **_WEIGHTED),
    "cross_entropy": _make_functional_rule("cross_entropy", **_WEIGHTED),
    "soft_cross_entropy": _make_functional_rule("cross_entropy", **_WEIGHTED),
    "gather": _ALONG_AXIS.but(positional=("axis", "indices"), out=Destination.UNSPECIFIED),
    "scatter": _SCATTER,
    "scatter_add": _SCATTER,
    "scatter_reduce": _SCATTER,
    "index": _make_aten_rule("index"),
    "index_put": _make_aten_rule("index_put", inplace="{}_"),
    "masked_fill": Rule(mixes_dtypes=False, inplace=".{}_"),
    "masked_scatter": Rule(mixes_dtypes=False, inplace=".{}_"),
    "masked_select": Rule(out=Destination.UNSPECIFIED),
    "alias": _make_aten_rule("alias", may_alias=True),
    "copy": _make_aten_rule("copy", mixes_dtypes=True, inplace=".copy_"),
    "fill": _make_aten_rule("fill.Scalar", inplace=".fill_", check=_check_scalar_value),
    "diagonal": VIEW.but(keywords={"axis1": "dim1", "axis2": "dim2"}),
    "select": _ALONG_AXIS.but(may_alias=True),
    "select_scatter": _ALONG_AXIS.but(complex_gradients=False),
    "slice": _SLICE.but(function="ops.aten.slice", may_alias=True),
    "slice_scatter": _SLICE.but(complex_gradients=False),
    "split_with_sizes": _SLICE.but(may_alias=True),
    "pad": _make_functional_rule(
        "pad", keywords={"fill_value": "value"}, may_alias=True, check=_check_fill_value
    ),
    **dict.fromkeys(("rand", "randn"), Rule(out=Destination.UNSPECIFIED)),
    "native_dropout": Rule(passes_defaults=True),
}
