"""The ops of `jax.nn`, `jax.lax` and `jax.numpy` that are not in the standard.

Rules follow JAX's documentation. JAX validates few arguments and no indices, so no call of these
ops is required to raise.
"""

from dataclasses import replace
from math import inf
from typing import Any

from opconform.oracle.dialects.array_api.rules import ARRAY_API
from opconform.oracle.dialects.rule import Axis, Rule
from opconform.oracle.dtypes import NUMERIC, REAL_FLOATING, float32, float64, int32
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.scalar.bounded import ANY_VALUE


def _check_attention(args: Arguments) -> None:
    query, key, values = (args[name].shape for name in ("query", "key", "values"))
    if len(query) not in (3, 4) or key != values or key[:-3] != query[:-3] or 0 in query[-3:] + key:
        raise Unspecified(
            f"query {query}, key {key} and values {values} must be 3-d or 4-d with equal batch "
            "axes and no empty key or head axis, and key and values must have equal shapes"
        )
    if len(key) != len(query) or (key[-3] != query[-3] and not args["enable_gqa"]):
        raise Unspecified(
            f"query {query} and key {key} must have equal ranks, and equal head counts unless "
            "enable_gqa=True"
        )


def _check_pad(args: Arguments) -> None:
    if args["mode"] != "constant" and not args["x"].flat.size:
        raise Unspecified(f"mode={args['mode']!r} needs a non-empty x, got shape {args['x'].shape}")


def _check_conv_transpose(args: Arguments) -> None:
    if args["weight"].shape[:1] != args["x"].shape[1 - len(args["weight"].shape) :][:1]:
        raise Unspecified(
            f"groups are unsupported: the first extent of weight {args['weight'].shape} must "
            f"equal the channel count of x {args['x'].shape}"
        )


def _check_scaled_dot(args: Arguments) -> None:
    first, second = args["x1"].dtype, args["x2"].dtype
    if first.has_negative_zero != second.has_negative_zero:
        raise Unspecified(
            f"dot_general need not mix the fnuz formats with others: {first}, {second}"
        )


def _make_rule(function: str, **fields: Any) -> Rule:
    """Return a rule for `function` that requires no exception, mixed dtypes or Python scalars."""
    return Rule(
        function, **{"accepts_invalid_calls": True, "mixes_dtypes": False, "scalars": (), **fields}
    )


_ACTIVATIONS = "relu relu6 leaky_relu celu selu silu mish log_sigmoid"
_SPECIAL_FUNCTIONS = """
gamma digamma polygamma beta betaln gammainc gammaincc zeta erfinv erfcx dawsn xlogy xlog1py entr
rel_entr i0 i1 i0e i1e
"""
"""`expi` and `exp1` are absent: on an array with an element near 0, they seem to hang."""

_RULES = {
    **{name: _make_rule(f"jax.nn.{name}") for name in _ACTIVATIONS.split()},
    "hardsigmoid": _make_rule("jax.nn.hard_sigmoid"),
    "hardswish": _make_rule("jax.nn.hard_swish", defaults={"piecewise": False}),
    "hardtanh": _make_rule("jax.nn.hard_tanh", without=("min_val", "max_val")),
    "elu": _make_rule("jax.nn.elu", without=("scale", "input_scale")),
    "gelu": _make_rule(
        "jax.nn.gelu", converters={"approximate": "tanh".__eq__}, passes_defaults=True
    ),
    "softplus": _make_rule(
        "jax.nn.softplus", without=("beta", "threshold"), defaults={"threshold": inf}
    ),
    **{
        name: _make_rule(f"jax.nn.{name}", axis=Axis.OMITTED)
        for name in ("glu", "softmax", "log_softmax")
    },
    "sigmoid": _make_rule("jax.nn.sigmoid", accepts=REAL_FLOATING),
    "logsumexp": _make_rule("jax.nn.logsumexp", accepts=REAL_FLOATING),
    **{
        name: _make_rule(f"jax.lax.{name}", accepts=REAL_FLOATING)
        for name in ("erf", "erfc", "lgamma", "rsqrt")
    },
    **{name: _make_rule(f"jax.scipy.special.{name}") for name in _SPECIAL_FUNCTIONS.split()},
    # These raise TypeError for any other dtype, as their docstrings say.
    **{
        name: _make_rule(f"jax.scipy.special.{name}", accepts=(float32, float64))
        for name in ("ndtr", "log_ndtr", "ndtri", "spence")
    },
    "logit": _make_rule("jax.scipy.special.logit", without=("eps",)),
    **{name: _make_rule(name) for name in ("sinc", "gcd", "lcm", "ldexp", "fmod", "diagonal")},
    "topk": _make_rule(
        "jax.lax.top_k",
        typing=lambda args, dtype: (dtype, (dtype, int32)),
        without=("largest", "sorted"),
        axis=Axis.OMITTED,
    ),
    # The adapter has a function of each of these names, which translates the arguments.
    **{f"conv{rank}d": _make_rule("conv", without=("bias",)) for rank in (1, 2, 3)},
    **{
        f"conv_transpose{rank}d": _make_rule(
            "conv_transpose", without=("bias", "groups"), check=_check_conv_transpose
        )
        for rank in (1, 2, 3)
    },
    **{
        f"max_pool{rank}d": _make_rule(
            "max_pool",
            without=("ceil_mode", "return_indices", "dilation"),
            extra_keywords={"rank": rank},
        )
        for rank in (1, 2, 3)
    },
    "layer_norm": _make_rule(
        "standardize",
        without=("weight", "bias"),
        passes_defaults=True,
        required=("normalized_shape",),
    ),
    "scaled_dot_product_attention": _make_rule(
        "attention", check=_check_attention, defaults={"masked_row_result": ANY_VALUE}
    ),
    "scaled_mm": _make_rule(
        "scaled_dot", without=("use_fast_accum",), mixes_dtypes=True, check=_check_scaled_dot
    ),
    "index_put": _make_rule("put_at_indices", accepts=NUMERIC),
    "pad": _make_rule("pad_with_widths", check=_check_pad, may_alias=True),
}

JAX = replace(
    ARRAY_API, name="jax", rules=_RULES, get_default_rule=lambda op: Rule(), axis_errors_since=None
)
