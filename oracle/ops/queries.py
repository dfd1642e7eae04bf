"""Ops that return Python values: dtype functions, attributes, conversions and inspection.

A dtype is returned as its name. The call wrappers in `backends` convert a library's result to that
format.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from opconform.oracle.dtypes import ALL, FLOATING, INTEGER, DType, Kind
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.declaration import query
from opconform.oracle.promotion import Operands, promote_array_api
from opconform.oracle.registry import COUPLED, STANDARD, STANDARD_AND_NUMPY, Choices
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.indexing import broadcast_shapes

DTypeOrArray = Annotated[Any, COUPLED]
"""A dtype, or an array of it."""
Drawn = Annotated[Any, COUPLED]
Promote = Callable[[Operands], DType]

KINDS: dict[str, Callable[[DType], bool]] = {
    "bool": lambda dtype: dtype.kind is Kind.BOOL,
    "signed integer": lambda dtype: dtype.kind is Kind.INTEGER and dtype.signed,
    "unsigned integer": lambda dtype: dtype.kind is Kind.INTEGER and not dtype.signed,
    "integral": lambda dtype: dtype.kind is Kind.INTEGER,
    "real floating": lambda dtype: dtype.kind is Kind.REAL,
    "complex floating": lambda dtype: dtype.kind is Kind.COMPLEX,
    "numeric": lambda dtype: dtype.kind is not Kind.BOOL,
}
CONSTANTS = {"e": math.e, "pi": math.pi, "inf": math.inf, "nan": math.nan, "newaxis": None}


def _to_operand(item: Any) -> Any:
    """Return an empty array of `item` if it is a dtype, and otherwise `item` itself."""
    return Array(item, (0,), np.empty(0)) if isinstance(item, DType) else item


@query(ALL)
def result_type(items: Drawn, *, promote: Promote = promote_array_api) -> str:
    """Return the dtype that arrays, dtypes and Python scalars promote to."""
    return promote(list(map(_to_operand, items))).name


@query(ALL, dialects=STANDARD_AND_NUMPY)
def can_cast(from_: DTypeOrArray, to: Drawn, *, promote: Promote = promote_array_api) -> bool:
    """Return whether `from_` and `to` promote to `to`."""
    return result_type((from_, to), promote=promote) == str(to)


@query(ALL, dialects=STANDARD_AND_NUMPY)
def isdtype(dtype: Drawn, kind: Drawn) -> bool:
    """Return whether a dtype matches `kind`: a dtype, the name of a kind, or a tuple of those."""
    kinds = kind if isinstance(kind, tuple) else (kind,)
    return any(
        option is dtype if isinstance(option, DType) else KINDS[option](dtype) for option in kinds
    )


@query(FLOATING)
def finfo(
    type: DTypeOrArray,
    field: Annotated[str, Choices(("bits", "eps", "max", "min", "smallest_normal", "dtype"))],
) -> Any:
    """Return a limit of a floating dtype, or of the components of a complex one."""
    if not (real := _to_operand(type).dtype.real).is_floating:
        raise Unspecified(f"type must be a floating dtype, got {real}")
    limits = {"bits": real.bits, "eps": real.epsilon, "max": real.max_value, "min": real.min_value}
    return {**limits, "smallest_normal": real.smallest_normal, "dtype": real.name}[field]


@query(INTEGER)
def iinfo(
    type: DTypeOrArray, field: Annotated[str, Choices(("bits", "max", "min", "dtype"))]
) -> Any:
    """Return a limit of an integer dtype."""
    if (dtype := _to_operand(type).dtype).kind is not Kind.INTEGER:
        raise Unspecified(f"type must be an integer dtype, got {dtype}")
    return {
        "bits": dtype.bits,
        "max": dtype.max_value,
        "min": dtype.min_value,
        "dtype": dtype.name,
    }[field]


@query(ALL, name="broadcast_shapes", since="2025.12")
def common_shape(shapes: Drawn) -> Shape:
    """Return the shape that the shapes broadcast to."""
    return broadcast_shapes((), *shapes)


@query(ALL, name="array.attributes", call_count_factor=0.4)
def attributes(x: Array, name: Annotated[str, Choices(("shape", "ndim", "size", "dtype"))]) -> Any:
    """Return x.shape, x.ndim, x.size or x.dtype."""
    return {"shape": x.shape, "ndim": len(x.shape), "size": x.flat.size, "dtype": x.dtype.name}[
        name
    ]


def _to_python_scalar(x: Array, max_kind: Kind = Kind.COMPLEX) -> Any:
    """Return the element of the 0-d array `x`, whose kind must not exceed `max_kind`."""
    if x.shape:
        raise Unspecified(f"x must be 0-d to convert to a Python scalar, got shape {x.shape}")
    if x.dtype.kind > max_kind:
        raise Invalid(
            f"x of {x.dtype} cannot be converted to a scalar of kind {max_kind.name.lower()}"
        )
    return x.flat.astype(float).item() if x.dtype.is_half else x.flat.item()


@query(ALL, name="array.__bool__", call_count_factor=0.3)
def to_bool(x: Array, *, converts_one_element: bool = False) -> bool:
    """Return bool(x), which is true for NaN."""
    if converts_one_element:
        if x.flat.size != 1:
            # NumPy before 2.2 returns False for an empty array.
            error_type = Invalid if x.flat.size else Unspecified
            raise error_type(
                f"x must have exactly 1 element to convert to bool, got shape {x.shape}"
            )
        x = Array(x.dtype, (), x.flat)
    return bool(_to_python_scalar(x))


@query(ALL, name="array.__int__", call_count_factor=0.3)
def to_int(x: Array) -> int:
    """Return int(x), which rounds towards zero and raises for an infinity or a NaN."""
    if not math.isfinite(value := _to_python_scalar(x, Kind.REAL)):
        raise Invalid(f"x={value} cannot be converted to an integer")
    return int(value)


@query(ALL, name="array.__float__", call_count_factor=0.3)
def to_float(x: Array) -> float:
    """Return float(x)."""
    return float(_to_python_scalar(x, Kind.REAL))


@query(ALL, name="array.__complex__", call_count_factor=0.3)
def to_complex(x: Array, *, nan_in_both_parts: bool = False) -> complex:
    """Return complex(x). In the standard, a real NaN becomes NaN in both components."""
    value = _to_python_scalar(x)
    fills_both_parts = nan_in_both_parts and x.dtype.kind is Kind.REAL and math.isnan(value)
    return complex(value, value) if fills_both_parts else complex(value)


@query(ALL, name="array.__index__", call_count_factor=0.3)
def to_index(x: Array) -> int:
    """Return operator.index(x)."""
    if x.dtype.kind is Kind.BOOL:
        raise Unspecified("x must have an integer dtype to be an index, got bool")
    return int(_to_python_scalar(x, Kind.INTEGER))


@query(ALL, dialects=STANDARD_AND_NUMPY)
def constants(name: Annotated[str, Choices(tuple(CONSTANTS))]) -> float | None:
    """Return the constant e, pi, inf, nan or newaxis."""
    return CONSTANTS[name]


_CREATORS = "zeros ones empty full eye arange linspace asarray astype from_dlpack to_device"
_LIKE_CREATORS = "zeros_like ones_like empty_like full_like"


@query(ALL, name="array.device", dialects=STANDARD)
def device(
    x: Array, via: Annotated[str, Choices((*_CREATORS.split(), *_LIKE_CREATORS.split()))]
) -> bool:
    """Return whether an array created with `device=x.device` is on that device."""
    return True


@query(ALL, name="array.__array_namespace__", dialects=STANDARD_AND_NUMPY)
def namespace(x: Array) -> tuple[Shape, str]:
    """Return the shape and dtype of `zeros_like(x)`, from the namespace of x."""
    return x.shape, x.dtype.name


@query(ALL, name="__array_namespace_info__", dialects=STANDARD_AND_NUMPY, since="2023.12")
def inspection(topic: Drawn, dtype: Drawn = None, kind: Drawn = None) -> Any:
    """Return the capabilities, devices, default dtypes, or the dtypes of a kind.

    For the capabilities, `kind` lists the required keys. For the devices, it is the container type.
    """
    if topic == "dtypes":
        if dtype is None or dtype.is_half:
            raise Unspecified(f"dtype must be one of the standard's dtypes, got {dtype}")
        return kind is None or isdtype(dtype, kind)
    defaults = {"complex floating": "complex", "indexing": "int", "integral": "int"}
    return {
        "capabilities": kind,
        "default_dtypes": tuple({**defaults, "real floating": "float"}.items()),
        "devices": True,
    }[topic]


@query(ALL, dialects=STANDARD)
def signatures(function: Drawn, count: Drawn, keywords: Drawn) -> bool:
    """Return whether each inspectable function accepts the standard's parameters."""
    return True
