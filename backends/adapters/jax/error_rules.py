"""The class in the error model of each JAX primitive, and its evaluation on NumPy arrays.

XLA compiles each primitive again for each shape, so the common ones are evaluated by NumPy.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import jax
import numpy as np
import scipy.special
from jax import lax

from opconform.oracle.programs import rules
from opconform.oracle.programs.graph import Rule, Value
from opconform.oracle.programs.numpy_library import widen_dtype

Parameters = Mapping[str, Any]

_RULES: dict[str, Rule] = dict(rules.FUNCTIONS)


def _register_rule(names: str, rule: Rule) -> None:
    _RULES.update(dict.fromkeys(names.split(), rule))


_RULES.update(logistic=_RULES["sigmoid"], erf_inv=_RULES["erfinv"])
_RULES.update(bessel_i0e=_RULES["i0e"], bessel_i1e=_RULES["i1e"])
_register_rule("reshape squeeze transpose rev neg conj copy stop_gradient name", rules.VIEW)
_register_rule("sharding_constraint reshard device_put", rules.VIEW)
_register_rule(
    "broadcast_in_dim slice dynamic_slice dynamic_update_slice concatenate stack unstack split pad "
    "tile gather scatter scatter-max scatter-min select_n max min clamp abs reduce_max reduce_min "
    "cummax cummin reduce_window_max reduce_window_min real imag complex is_finite "
    "select_and_gather_add",
    rules.EXACT,
)
_register_rule("eq ne lt le gt ge eq_to lt_to le_to floor ceil round sign", rules.DECISION)
_register_rule("argmax argmin top_k sort", rules.INDEX_SELECTION)
_register_rule("add sub add_any", rules.ADDITION)
_register_rule("scatter-add reduce_window_sum", rules.STORED_SUM)
_register_rule("cumsum", rules.STORED_SCAN)
_register_rule("select_and_scatter_add", rules.get_transform_rule(4))
_RULES.update(mul=rules.get_product_rule(1, 1), div=rules.get_product_rule(1, -1))
_RULES.update(sqrt=rules.get_product_rule(0.5), rsqrt=rules.get_product_rule(-0.5))
_RULES.update(square=rules.get_product_rule(2))


def get_rule(
    name: str, parameters: Parameters, operands: Sequence[Value], result: Value, is_gpu: bool
) -> Rule | None:
    if not any(value.floating for value in (*operands, result)):
        return rules.EXACT
    if name == "convert_element_type":
        return rules.CAST if result.floating else rules.DECISION
    if name == "broadcast_in_dim" and operands[0].size == result.size:
        return rules.VIEW
    if name == "abs" and operands[0].dtype.startswith("complex"):
        return _RULES["hypot"]
    if name == "integer_pow":
        return rules.get_product_rule(parameters["y"])
    if name == "fft":
        return rules.get_transform_rule(prod(parameters["fft_lengths"]))
    if name == "reduce_sum":
        return rules.get_reduction_rule(operands[0].shape, parameters["axes"])
    if name == "reduce_prod":
        return rules.get_chain_rule(prod(operands[0].shape[axis] for axis in parameters["axes"]))
    if name in ("cumprod", "cumlogsumexp"):
        count = result.shape[parameters["axis"]]
        return rules.get_chain_rule(count, logarithmic=name == "cumlogsumexp")
    if name in ("dot_general", "conv_general_dilated"):
        numbers, kernel = parameters["dimension_numbers"], operands[1].shape
        axes = numbers[0][1] if name == "dot_general" else numbers.rhs_spec[1:]
        # On a GPU, JAX multiplies float32 in TF32 unless `precision` is the highest.
        tf32 = is_gpu and parameters["precision"] != (lax.Precision.HIGHEST,) * 2
        return rules.get_contraction_rule(prod(kernel[axis] for axis in axes), tf32=tf32)
    return _RULES.get(name)


def _broadcast_in_dim(p: Parameters, x: Any) -> Any:
    sizes = dict(zip(p["broadcast_dimensions"], x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(i, 1) for i in range(len(p["shape"]))]), p["shape"])


def _dot_general(p: Parameters, x: Any, y: Any) -> Any:
    (x_contracted, y_contracted), (x_batch, y_batch) = p["dimension_numbers"]
    x_free = [axis for axis in range(x.ndim) if axis not in (*x_contracted, *x_batch)]
    y_free = [axis for axis in range(y.ndim) if axis not in (*y_contracted, *y_batch)]

    def group_axes(array: Any, *groups: Sequence[int]) -> Any:
        sizes = [prod(array.shape[axis] for axis in group) for group in groups]
        return array.transpose([axis for group in groups for axis in group]).reshape(sizes)

    product = np.matmul(
        group_axes(x, x_batch, x_free, x_contracted),
        group_axes(y, y_batch, y_contracted, y_free),
        dtype=widen_dtype(p["preferred_element_type"] or x.dtype),
    )
    return product.reshape([x.shape[a] for a in (*x_batch, *x_free)] + [y.shape[a] for a in y_free])


def _evaluate_scatter(function: Callable[..., Any], p: Parameters, *operands: Any) -> Any:
    """Call the `lax` scatter `function` in 64 bits.

    The primitive cannot be reused, because its update function has the dtype of the trace.
    """
    with jax.enable_x64(True):
        return np.asarray(function(*operands, p["dimension_numbers"], mode=p["mode"]))


_POINTWISE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in [
            "add",
            "abs",
            "exp",
            "exp2",
            "expm1",
            "log",
            "log1p",
            "sqrt",
            "square",
            "sin",
            "cos",
            "tan",
            "tanh",
            "sinh",
            "cosh",
            "floor",
            "ceil",
            "sign",
            "pow",
            "real",
            "imag",
            "conj",
        ]
    },
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "is_finite": np.isfinite,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": scipy.special.expit,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "select_n": lambda which, *cases: np.choose(which.astype(np.intp), cases),
    **dict.fromkeys(
        ("copy", "stop_gradient", "name", "sharding_constraint", "reshard"), np.asarray
    ),
}
_PARAMETRIZED: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "dot_general": _dot_general,
    "convert_element_type": lambda p, x: x.astype(widen_dtype(p["new_dtype"])),
    "integer_pow": lambda p, x: x ** p["y"],
    "reshape": lambda p, x: x.transpose(p["dimensions"] or range(x.ndim)).reshape(p["new_sizes"]),
    "squeeze": lambda p, x: x.squeeze(p["dimensions"]),
    "transpose": lambda p, x: x.transpose(p["permutation"]),
    "rev": lambda p, x: np.flip(x, p["dimensions"]),
    "concatenate": lambda p, *xs: np.concatenate(xs, p["dimension"]),
    "split": lambda p, x: np.split(x, np.cumsum(p["sizes"])[:-1], p["axis"]),
    "slice": lambda p, x: x[
        tuple(map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * x.ndim))
    ],
    "reduce_sum": lambda p, x: x.sum(tuple(p["axes"]), x.dtype),
    "scatter": partial(_evaluate_scatter, lax.scatter),
    "scatter-add": partial(_evaluate_scatter, lax.scatter_add),
    "scatter-max": partial(_evaluate_scatter, lax.scatter_max),
    "scatter-min": partial(_evaluate_scatter, lax.scatter_min),
}
_FLOATING_PARAMETRIZED: dict[str, Callable[..., Any]] = {
    "reduce_max": lambda p, x: x.max(tuple(p["axes"]), initial=-np.inf),
    "reduce_min": lambda p, x: x.min(tuple(p["axes"]), initial=np.inf),
    "iota": lambda p: _broadcast_in_dim(
        {"shape": p["shape"], "broadcast_dimensions": [p["dimension"]]},
        np.arange(p["shape"][p["dimension"]], dtype=np.float64),
    ),
}


def build_function(primitive: Any, parameters: Parameters, result: Value) -> Callable[..., Any]:
    """Return `primitive` as a function of NumPy arrays whose floats have 64 bits."""
    name = primitive.name
    if name in _POINTWISE and (result.floating or name != "div"):
        return _POINTWISE[name]
    if name in _PARAMETRIZED:
        return partial(_PARAMETRIZED[name], parameters)
    if name in _FLOATING_PARAMETRIZED and result.floating:
        return partial(_FLOATING_PARAMETRIZED[name], parameters)
    if parameters.get("preferred_element_type") is not None:
        wide = widen_dtype(parameters["preferred_element_type"])
        parameters = {**parameters, "preferred_element_type": wide}

    def evaluate_primitive(*operands: Any) -> Any:
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, primitive.bind(*operands, **parameters))

    return evaluate_primitive
