"""Tests an adapter's methods, so that a broken adapter is not reported as a broken library."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opconform.backends.adapter import Adapter, AdapterError, Declaration
from opconform.backends.adapters.array_api import NUMPY_ADAPTER, ModuleAdapter
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.traits import Traits

_REQUIRED_METHODS = (
    "declare",
    "dtypes",
    "dtype",
    "from_numpy",
    "to_numpy",
    "strides",
    "view",
    "call",
)
_VIEW_ARGUMENTS = {
    "reshape": (3, 2),
    "getitem": (slice(0, 2, 1), slice(0, 3, 2)),
    "permute_dims": (1, 0),
    "flip": (1,),
    "broadcast_to": (2, 2, 3),
}
_HINTS = {
    "from_numpy": "; it gets a NumPy vector, and `self.dtype(dtype)` is the library's dtype",
    "view": "; give the library's function in `names`, or one that converts to NumPy and back",
}


def call_adapter_method(adapter: Any, method: str, *args: Any) -> Any:
    """Call `method`, and convert any exception into an AdapterError that suggests a fix."""
    try:
        return getattr(adapter, method)(*args)
    except AdapterError:
        raise
    except Exception as error:
        message = f"`{method}` raised {type(error).__name__}: {error}"
        raise AdapterError(message + _HINTS.get(method, "")) from error


def get_declaration(adapter: Any) -> Declaration:
    """Return `adapter.declare()`. Raises AdapterError if the adapter or its result is malformed."""
    if missing := [
        name for name in _REQUIRED_METHODS if not callable(getattr(adapter, name, None))
    ]:
        raise AdapterError(
            f"`adapter` made a {type(adapter).__name__}, which has no method `{missing[0]}`; "
            f"subclass opconform.backends.Library"
        )
    if isinstance(adapter, ModuleAdapter) and not hasattr(adapter, "xp"):
        raise AdapterError("`__init__` must begin with `super().__init__(dialect)`")
    declaration = call_adapter_method(adapter, "declare")
    if not isinstance(declaration, Declaration):
        raise AdapterError(
            f"`declare` returned a {type(declaration).__name__}; return a Declaration"
        )
    if not (declaration.dtypes and all(isinstance(dtype, DType) for dtype in declaration.dtypes)):
        raise AdapterError("`declare` gave no dtypes; name those of the library in `only_dtypes`")
    if not isinstance(declaration.traits, Traits):
        raise AdapterError(f"the traits are {declaration.traits!r}; give a Traits(…)")
    if declaration.batched_compile_seconds:
        if not declaration.compile_seconds:
            raise AdapterError("it sets `batched_compile_seconds`; also set `compile_seconds`")
        for name in ("can_batch", "compile_batch"):
            if not callable(getattr(adapter, name, None)):
                raise AdapterError(f"it sets `batched_compile_seconds`; also define `{name}`")
    return declaration


def _export_array(adapter: Adapter, array: Any, method: str) -> Any:
    """Return `array`, which the adapter's `method` returned, as a NumPy array."""
    if not (hasattr(array, "shape") and hasattr(array, "dtype")):
        raise AdapterError(
            f"`{method}` returned a {type(array).__name__}; return the library's array"
        )
    if not isinstance(values := call_adapter_method(adapter, "to_numpy", array), np.ndarray):
        raise AdapterError(f"`to_numpy` returned a {type(values).__name__}; return a NumPy array")
    return values


def _check_round_trip(adapter: Adapter, dtype: DType) -> None:
    """Raise AdapterError unless boundary values of `dtype` convert both ways without a change."""
    numbers: list[complex] = [0, 1, dtype.max_value, dtype.min_value]
    if dtype.is_floating:
        numbers += [-0.0, np.inf if dtype.has_infinity else np.nan, 1 + dtype.epsilon]
    if dtype.kind is Kind.COMPLEX:
        numbers.append(1j)
    expected = np.array(numbers, dtype.numpy)
    call_adapter_method(adapter, "dtype", dtype)
    array = call_adapter_method(adapter, "from_numpy", expected.copy(), dtype)
    actual = _export_array(adapter, array, "from_numpy")
    if actual.dtype != expected.dtype or actual.tobytes() != expected.tobytes():
        raise AdapterError(
            f"`from_numpy` and `to_numpy` turned {expected!r} into {actual!r}; keep the dtype "
            f"and every bit, or leave {dtype} out of `only_dtypes`"
        )
    if np.shape(call_adapter_method(adapter, "strides", array)) != (1,):
        raise AdapterError("`strides` gave no stride for a vector; return one for each axis")


def _check_view(adapter: Adapter, dtype: DType, step: str) -> None:
    """Raise AdapterError unless the view operation `step` gives the same result as in NumPy."""
    vector = np.arange(6).astype(dtype.numpy)
    array = call_adapter_method(
        adapter,
        "view",
        call_adapter_method(adapter, "from_numpy", vector, dtype),
        "reshape",
        (2, 3),
    )
    view = call_adapter_method(adapter, "view", array, step, _VIEW_ARGUMENTS[step])
    actual, expected = (
        _export_array(adapter, view, "view"),
        NUMPY_ADAPTER.view(vector.reshape(2, 3), step, _VIEW_ARGUMENTS[step]),
    )
    if tuple(view.shape) != expected.shape or actual.tobytes() != expected.tobytes():
        raise AdapterError(f"`view` gave {actual.tolist()}; it must give {expected.tolist()}")


def _run_check(check: Callable[[], None]) -> str:
    """Return the error message of `check` on one line, or "" if it passes."""
    try:
        check()
    except AdapterError as error:
        return " ".join(str(error).split())
    return ""


def validate_adapter(
    adapter: Adapter, declaration: Declaration, *, thorough: bool
) -> Iterator[tuple[str, str]]:
    """Yield the name of each check and its error message, which is "" if it passed.

    Without `thorough`, yield nothing once one dtype has passed the round trip. Raise AdapterError
    if no dtype passes it.
    """
    errors = {}
    for dtype in declaration.dtypes:
        errors[dtype] = _run_check(partial(_check_round_trip, adapter, dtype))
        if not (errors[dtype] or thorough):
            return
    if all(errors.values()):
        raise AdapterError(errors[declaration.dtypes[0]])
    yield from ((f"round trip of {dtype}", error) for dtype, error in errors.items())
    working_dtype = next(dtype for dtype, error in errors.items() if not error)
    yield from (
        (f"view: {step}", _run_check(partial(_check_view, adapter, working_dtype, step)))
        for step in _VIEW_ARGUMENTS
    )
