"""Calls of the queries. Most have so few calls that all are enumerated."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product

import numpy as np

from opconform.oracle.dialects import DIALECTS
from opconform.oracle.dialects.array_api.revisions import apply_revision
from opconform.oracle.dialects.array_api.standard import FUNCTIONS, iter_call_forms
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.ops.queries import KINDS
from opconform.oracle.tensors.array import Array
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import register_strategy
from opconform.strategies.inputs.shapes import draw_broadcastable_shape
from opconform.strategies.invalid.mutators import make_argument_mutator, require_convention
from opconform.strategies.scenarios import Scenario

CallEnumerator = Callable[[Signature], Iterable[Args]]

_DTYPE_KINDS = (*KINDS, ("bool", "complex floating"), ("signed integer", "real floating"))


def _register_enumerator(*op_names: str) -> Callable[[CallEnumerator], CallEnumerator]:
    """Register the decorated function as the source of all calls of `op_names`."""

    def register(enumerator: CallEnumerator) -> CallEnumerator:
        @register_strategy(*op_names, scenarios=[Scenario.BASIC], enumerate_all=enumerator)
        def draw_call(context: DrawContext) -> Args:
            return context.source.choose(list(enumerator(context.signature)))

        return enumerator

    return register


def _make_ones(dtype: DType, *shape: int) -> Array:
    return Array(dtype, shape, np.ones(shape, dtype.numpy).reshape(-1))


def _get_choices(signature: Signature, name: str) -> tuple[str, ...]:
    return signature.op.choices[name].valid


@_register_enumerator("result_type")
def _enumerate_result_type(signature: Signature) -> Iterator[Args]:
    """Yield pairs as dtypes, vectors and 0-d arrays, some triples, and each Python scalar."""
    dtypes = signature.accepts
    for left, right in product(dtypes, dtypes):
        left_vector, right_vector = _make_ones(left, 2), _make_ones(right, 2)
        yield {"items": (left, right)}
        yield {"items": (left_vector, right)}
        yield {"items": (left_vector, right_vector)}
        yield {"items": (_make_ones(left), right_vector)}
        same_kind = [
            dtype for dtype in dtypes if left.kind is right.kind is dtype.kind and not dtype.is_half
        ]
        yield from ({"items": (left, right, third)} for third in same_kind[:1] + same_kind[-1:])
    for dtype, scalar in product(dtypes, (True, 1, 1.0, 1j)):
        yield {"items": (_make_ones(dtype, 2), scalar)}
        yield {"items": (scalar, dtype)}
        yield {"items": (dtype,)}


@_register_enumerator("can_cast")
def _enumerate_can_cast(signature: Signature) -> Iterator[Args]:
    for dtype, target in product(signature.accepts, repeat=2):
        yield from ({"from_": value, "to": target} for value in (dtype, _make_ones(dtype, 2)))


@_register_enumerator("isdtype")
def _enumerate_isdtype(signature: Signature) -> Iterator[Args]:
    dtypes = signature.accepts
    for dtype, kind in product(dtypes, (*_DTYPE_KINDS, *dtypes, (dtypes[0], "unsigned integer"))):
        yield {"dtype": dtype, "kind": kind}


@_register_enumerator("finfo", "iinfo")
def _enumerate_dtype_info(signature: Signature) -> Iterator[Args]:
    for dtype, field in product(signature.accepts, _get_choices(signature, "field")):
        yield from ({"type": value, "field": field} for value in (dtype, _make_ones(dtype, 2)))


@_register_enumerator("constants")
def _enumerate_constants(signature: Signature) -> Iterator[Args]:
    return ({"name": name} for name in _get_choices(signature, "name"))


@_register_enumerator("array.device")
def _enumerate_device(signature: Signature) -> Iterator[Args]:
    for via in _get_choices(signature, "via"):
        yield {"x": _make_ones(signature.accepts[0], 2), "via": via}


@_register_enumerator("array.__array_namespace__")
def _enumerate_namespace(signature: Signature) -> Iterator[Args]:
    return ({"x": _make_ones(dtype, 2)} for dtype in signature.accepts)


@_register_enumerator("__array_namespace_info__")
def _enumerate_namespace_info(signature: Signature) -> Iterator[Args]:
    capabilities: tuple[str, ...] = ("boolean indexing", "data-dependent shapes")
    if signature.version >= "2024.12":
        capabilities += ("max dimensions",)
    yield {"topic": "capabilities", "kind": capabilities}
    requires_tuple = signature.dialect.name == "array-api" and signature.version >= "2025.12"
    yield {"topic": "devices", "kind": "tuple" if requires_tuple else "sequence"}
    yield {"topic": "default_dtypes"}
    for dtype, kind in product(signature.accepts, (None, *_DTYPE_KINDS)):
        yield {"topic": "dtypes", "dtype": dtype, "kind": kind}


@_register_enumerator("signatures")
def _enumerate_signatures(signature: Signature) -> Iterator[Args]:
    """Yield each way to call each function that the signature's version of the standard has."""
    for name in FUNCTIONS:
        function = apply_revision(DIALECTS["array-api"][name], signature.version)
        if function.op.since <= signature.version:
            for count, keywords in iter_call_forms(function):
                yield {"function": name, "count": count, "keywords": keywords}


@register_strategy(
    "broadcast_shapes",
    scenarios=(Scenario.BASIC, Scenario.EMPTY, Scenario.SIZE1, Scenario.ERRORS),
    mutators=[make_argument_mutator("shapes", ((2,), (3,)), ((2, 3), (1,), (3, 2)), ((0,), (2,)))],
)
def _draw_broadcast_shapes(context: DrawContext) -> Args:
    shape, count = context.draw_shape(max_rank=8), context.source.choose((2, 2, 3, 4, 1, 0))
    return {"shapes": tuple(draw_broadcastable_shape(context.source, shape) for _ in range(count))}


@register_strategy("array.attributes", scenarios={*Scenario} - {Scenario.SPECIAL})
def _draw_attribute(context: DrawContext) -> Args:
    name = context.source.choose(_get_choices(context.signature, "name"))
    return {"x": context.draw_array(context.draw_shape()), "name": name}


_CONVERSION_SCENARIOS = (Scenario.BASIC, Scenario.SIZE1, Scenario.SPECIAL, Scenario.ERRORS)


def _use_several_elements(context: DrawContext, args: Args) -> Args:
    return {"x": context.draw_array(context.source.choose(((2,), (1, 2), (2, 3))))}


@register_strategy(
    "array.__bool__",
    scenarios=_CONVERSION_SCENARIOS,
    mutators=[require_convention("converts_one_element", _use_several_elements)],
)
def _draw_truth_value(context: DrawContext) -> Args:
    is_size1 = context.shape_scenario is Scenario.SIZE1
    any_rank = context.signature.defaults["converts_one_element"] and is_size1
    return {"x": context.draw_array((1,) * context.source.draw_index(4) if any_rank else ())}


def _use_unconvertible_dtype(min_kind: Kind, context: DrawContext, args: Args) -> Args:
    dtypes = [dtype for dtype in context.signature.accepts if dtype.kind >= min_kind]
    return {"x": context.draw_array((), context.source.choose(dtypes))} if dtypes else args


@register_strategy("array.__complex__", scenarios=_CONVERSION_SCENARIOS)
@register_strategy(
    "array.__int__",
    "array.__float__",
    scenarios=_CONVERSION_SCENARIOS,
    mutators=[partial(_use_unconvertible_dtype, Kind.COMPLEX)],
)
@register_strategy(
    "array.__index__",
    scenarios=_CONVERSION_SCENARIOS,
    mutators=[partial(_use_unconvertible_dtype, Kind.REAL)],
)
def _draw_scalar_conversion(context: DrawContext) -> Args:
    return {"x": context.draw_array(())}
