"""Wrappers for checks that take more than one call of a library function.

A dialect selects one with the function name "wrapper:name". A wrapper takes the namespace, then the
function `name` or None, then the arguments. Reproduction scripts quote the source of wrappers, so
each may use only its arguments, NumPy and the other functions here.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opconform.oracle.acceptance import invariants


def get_dtype_name(xp: "Any", dtype: "Any") -> "Any":
    """Return the name of `dtype`, or the value unchanged if it is not a dtype of `xp`."""
    names = (
        "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
    )
    for name in f"{names} complex64 complex128".split():
        if hasattr(xp, name) and dtype == getattr(xp, name) and dtype is not None:
            return name
    return dtype


def to_builtin_value(xp: "Any", value: "Any") -> "Any":
    """Convert subclasses of bool, int and float to the base class, and dtypes to their names."""
    if isinstance(value, tuple):
        return tuple(to_builtin_value(xp, item) for item in value)
    for base_class in (bool, int, float):
        if isinstance(value, base_class):
            return base_class(value)
    return get_dtype_name(xp, value)


def call_query(xp: "Any", function: "Any", *args: "Any") -> "Any":
    return to_builtin_value(xp, function(*args))


def attribute(xp: "Any", _: None, x: "Any", name: str) -> "Any":
    return getattr(x, name)


def described(xp: "Any", _: None, x: "Any", name: str) -> "Any":
    return to_builtin_value(xp, getattr(x, name))


def constant(xp: "Any", _: None, name: str) -> "Any":
    return to_builtin_value(xp, getattr(xp, name))


def get_info_field(xp: "Any", info: "Any", dtype: "Any", field: str) -> "Any":
    value = getattr(info(dtype), field)
    return to_builtin_value(xp, value.item() if isinstance(value, np.generic) else value)


def round_trip_dlpack(xp: "Any", from_dlpack: "Any", x: "Any") -> "Any":
    on_the_cpu = x.__dlpack_device__()[0] == 1
    # Earlier versions of DLPack cannot pass on an array that is read-only.
    return from_dlpack(np.require(np.from_dlpack(x), requirements="W") if on_the_cpu else x)


def cast_to_complex(xp: "Any", function: "Any", x: "Any") -> "Any":
    result, dtype = function(x), xp.result_type(x, xp.complex64)
    if isinstance(result, tuple):
        return type(result)(*(output.astype(dtype) for output in result))
    return result.astype(dtype)


def zeros_by_namespace(xp: "Any", _: None, x: "Any") -> "Any":
    zeros = x.__array_namespace__().zeros_like(x)
    return to_builtin_value(xp, (zeros.shape, zeros.dtype))


def stays_on_device(xp: "Any", _: None, x: "Any", via: str) -> bool:
    """Return whether the function `via` creates its result on the device of `x`."""
    if via == "to_device":
        return bool(x.to_device(x.device).device == x.device)
    special_arguments = {
        "full": (2, 1),
        "full_like": (x, True),
        "linspace": (0, 1, 2),
        "astype": (x, x.dtype),
    }
    args = special_arguments.get(
        via, (2,) if via in ("zeros", "ones", "empty", "eye", "arange") else (x,)
    )
    dtype = {"dtype": xp.bool} if via == "full_like" else {}
    return bool(getattr(xp, via)(*args, device=x.device, **dtype).device == x.device)


def query_namespace_info(
    xp: "Any", get_info: "Any", topic: str, dtype: "Any" = None, kind: "Any" = None
) -> "Any":
    """Return a library-independent summary of the inspection method `topic`."""
    info = get_info()
    if topic == "dtypes":
        keywords = {} if kind is None else {"kind": kind, "device": info.default_device()}
        listed = info.dtypes(**keywords)
        return get_dtype_name(xp, listed.get(get_dtype_name(xp, dtype))) == get_dtype_name(
            xp, dtype
        )
    if topic == "default_dtypes":
        defaults = sorted(info.default_dtypes().items())
        return tuple(
            (key, get_dtype_name(xp, default).rstrip("123468")) for key, default in defaults
        )
    if topic == "capabilities":
        return tuple(key for key in kind if isinstance(info.capabilities()[key], int | None))
    devices = info.devices()
    is_sequence = isinstance(devices, tuple if kind == "tuple" else tuple | list)
    return is_sequence and info.default_device() in (None, *devices)


def binds(xp: "Any", _: None, function: str, count: int, keywords: "Any") -> "Any":
    """Return True if `function` takes `count` positional arguments and `keywords`, or the error."""
    try:
        for name in function.split("."):
            xp = getattr(xp, name)
        signature = inspect.signature(xp)
    except (AttributeError, ValueError):
        return True  # a missing function is reported in the cells of its op
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        return f"{error} in {signature}"
    return True


def overlap_destination(
    xp: "Any", function: "Any", *args: "Any", overlap: "Any", **kwargs: "Any"
) -> "Any":
    """Return the `out` of a call in which it shares a new buffer with one positional operand."""
    kind, index, shape = overlap
    operand, size = args[index], int(np.prod(shape))
    elements = operand.reshape(-1)
    operand_start, out_start = int(kind == "behind"), int(kind == "ahead")
    buffer = xp.zeros(max(len(elements), size) + 1, dtype=operand.dtype, device=operand.device)
    buffer[operand_start:][: len(elements)] = elements
    operand = buffer[operand_start:][: len(elements)].reshape(operand.shape)
    out = buffer[out_start:][:size]
    out = (out[::-1] if kind == "reversed" else out).reshape(shape)
    if kind == "transposed" and len(shape) > 1:
        out = out.reshape((*shape[:-2], shape[-1], shape[-2])).mT
    function(*args[:index], operand, *args[index + 1 :], **kwargs, out=out)
    return out


def _select_functions(namespace: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
    return {name: value for name, value in namespace.items() if inspect.isfunction(value)}


CALL_WRAPPERS = _select_functions({**vars(invariants), **globals()})
"""The wrappers, the functions that they call, and the invariants, by name."""
