"""Executes one request with an adapter, inside the worker process."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from math import prod
from time import perf_counter
from typing import Any

import numpy as np

from opconform.backends.adapter import Adapter, Declaration
from opconform.backends.worker.memory_limits import set_data_limit
from opconform.backends.worker.protocol import (
    Operand,
    Output,
    Oversized,
    Request,
    Response,
    ResponseStatus,
    Slot,
)
from opconform.oracle.dtypes import DType, as_dtype, float32
from opconform.oracle.errors import UnknownNameError
from opconform.oracle.tensors.array import Array, has_same_bits

MAX_OUTPUT_ELEMENTS = 2**24
_MAX_MESSAGE_LENGTH = 400


def _format_exception(error: BaseException) -> str:
    """Return the type, the truncated message and the last note of `error`."""
    message = f"{type(error).__name__}: {error}"[:_MAX_MESSAGE_LENGTH]
    return " ".join([message, *getattr(error, "__notes__", ())[-1:]])[: 2 * _MAX_MESSAGE_LENGTH]


def _flatten_result(result: Any, subscripts: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of nested tuples and lists, with subscripts such as "[1][0]"."""
    if isinstance(result, tuple | list):
        for index, item in enumerate(result):
            yield from _flatten_result(item, f"{subscripts}[{index}]")
    else:
        yield subscripts, result


def export_output(adapter: Adapter, array: Any) -> tuple[Output, Any]:
    """Return `array` as an output, and the NumPy array that it was copied from or None."""
    if not (hasattr(array, "shape") and hasattr(array, "dtype")):
        return f"a Python {type(array).__name__}", None
    # A lazy array may report an extent as None or NaN until it is computed.
    is_shape_known = all(extent is not None and extent == extent for extent in array.shape)
    shape = tuple(map(int, array.shape if is_shape_known else adapter.to_numpy(array).shape))
    if prod(shape) > MAX_OUTPUT_ELEMENTS:
        return Oversized(shape), None
    exported = adapter.to_numpy(array)
    if isinstance(array, np.generic):
        # A scalar is immutable, so sharing its memory is harmless: `np.True_` is a singleton.
        exported = exported.copy()
    if exported.size != prod(shape):
        raise ValueError(f"an array of shape {shape} came to {exported.size} elements")
    try:
        return Array(as_dtype(exported.dtype), shape, exported.flatten()), exported
    except UnknownNameError:
        return str(exported.dtype), None


def _check_tuple_fields(result: Any, fields: Sequence[str]) -> str:
    """Return why `result` is not a tuple whose items are named `fields`, or "" if it is."""
    if not isinstance(result, tuple):
        return f"expected a tuple, got a {type(result).__name__}"
    for index, (name, item) in enumerate(zip(fields, result, strict=False)):
        if getattr(result, name, None) is not item:
            return f"item {index} of the result is not named {name}"
    return ""


def build_operands(adapter: Adapter, operands: Sequence[Operand]) -> tuple[list[Any], list[Any]]:
    """Return the storage and the view of each operand, as the library's arrays."""
    storages, views = [], []
    for operand in operands:
        view = adapter.from_numpy(operand.storage.flat.copy(), operand.storage.dtype)
        storages.append(view)
        for step, argument in operand.steps:
            view = adapter.view(view, step, argument)
        views.append(view)
    return storages, views


def _convert_argument(adapter: Adapter, views: Sequence[Any], value: Any) -> Any:
    """Replace the slots in `value` with their operands, and the dtypes with the library's."""
    if type(value) is Slot:
        return views[value]
    if type(value) is tuple:
        return tuple(_convert_argument(adapter, views, item) for item in value)
    return adapter.dtype(value) if type(value) is DType else value


def convert_call(
    adapter: Adapter, request: Request, views: Sequence[Any]
) -> tuple[str, list[Any], dict[str, Any]]:
    """Return the function name and its arguments, as the library's objects."""
    return (
        request.function,
        [_convert_argument(adapter, views, value) for value in request.args],
        {name: _convert_argument(adapter, views, value) for name, value in request.kwargs.items()},
    )


@cache
def _get_unsupported_patterns(
    declare: Callable[[], Declaration], *, has_mode: bool
) -> list[re.Pattern[str]]:
    declaration = declare()
    patterns = declaration.missing_kernel_pattern, has_mode and declaration.missing_mode_pattern
    return [re.compile(pattern) for pattern in patterns if pattern]


def _is_unsupported(adapter: Adapter, request: Request, message: str) -> bool:
    patterns = _get_unsupported_patterns(adapter.declare, has_mode=bool(request.seeds))
    return any(pattern.search(message) for pattern in patterns)


def _call_backend(adapter: Adapter, request: Request, views: Sequence[Any]) -> Any:
    """Return the result of the call, or its gradients if the request has `inputs`."""
    if not request.function:
        return views[0]
    call = convert_call(adapter, request, views)
    if request.seeds:
        return adapter.differentiate(  # type: ignore[attr-defined]
            request.mode,
            *call,
            [views[slot] for slot in request.inputs],
            [[views[slot] for slot in slots] for slots in request.seeds],
        )
    if request.inputs:
        return adapter.vjp(
            *call,
            [views[slot] for slot in request.inputs],
            [views[slot] for slot in request.cotangents],
        )
    return adapter.call(*call)


def rewrite_operands(adapter: Adapter, request: Request, storages: Sequence[Any]) -> None:
    """Write the real elements into the `rewritten` operands, after the warm-up call."""
    for operand, storage in zip(request.operands, storages, strict=True):
        if operand.rewritten:
            storage[...] = adapter.from_numpy(operand.storage.flat.copy(), operand.storage.dtype)


def _find_reused_outputs(
    adapter: Adapter, exports: Sequence[tuple[Output, Any]], second_result: Any
) -> list[int]:
    """Return the indices of the outputs that share memory with those of `second_result`."""
    second_arrays = [export_output(adapter, leaf)[1] for _, leaf in _flatten_result(second_result)]
    return [
        index
        for index, ((_, first), second) in enumerate(zip(exports, second_arrays, strict=False))
        if first is not None and second is not None and np.may_share_memory(first, second)
    ]


def execute_request(adapter: Adapter, request: Request) -> Response:
    """Execute `request`. It counts as a crash if the backend is unusable afterwards."""
    try:
        return _execute_unguarded(adapter, request)
    except Exception as error:
        return Response("crash", f"the backend was left unusable: {_format_exception(error)}")


def _execute_unguarded(adapter: Adapter, request: Request) -> Response:
    start_time = perf_counter()
    if request.memory:
        set_data_limit(request.memory)
    try:
        storages, views = build_operands(
            adapter, [operand.get_warm_up_operand() for operand in request.operands]
        )
        make_call = partial(_call_backend, adapter, request, views)
        if any(operand.rewritten for operand in request.operands):
            with suppress(Exception):  # ones need not be valid
                make_call()
            rewrite_operands(adapter, request, storages)
    except Exception as error:
        return Response("setup-failed", _format_exception(error))
    return observe_call(adapter, request, storages, views, make_call, start_time)


def observe_call(
    adapter: Adapter,
    request: Request,
    storages: Sequence[Any],
    views: Sequence[Any],
    make_call: Callable[[], Any],
    start_time: float,
) -> Response:
    """Return the result of `make_call`, and its effects on the operands of `request`."""
    try:
        strides = [adapter.strides(view) for view in views]
    except Exception as error:
        return Response("setup-failed", _format_exception(error))
    status: ResponseStatus = "returned"
    aliased: list[tuple[int, int | None]] = []
    exports: list[tuple[Output, Any]] = []
    message, tuple_error, leaves, written, paths = "", "", {}, [], []
    try:
        result = make_call()
        if request.query:
            exports = [(repr(result)[:_MAX_MESSAGE_LENGTH], None)]
        else:
            leaves = dict(_flatten_result(result))
            exports = [export_output(adapter, leaf) for leaf in leaves.values()]
            tuple_error = (
                "" if request.fields is None else _check_tuple_fields(result, request.fields)
            )
        pairs = zip(request.operands, views, strict=True)
        written = [export_output(adapter, view)[0] for operand, view in pairs if operand.written]
        if request.call_twice:
            second_result = make_call()
            aliased += [
                (index, None) for index in _find_reused_outputs(adapter, exports, second_result)
            ]
        if request.contiguous_operands:
            for operands in (request.operands, request.contiguous_operands):
                _, fresh_views = build_operands(adapter, operands)
                paths.append(adapter.path(*convert_call(adapter, request, fresh_views)))
    except Exception as error:
        status, message = "raised", _format_exception(error)
        if not storages:  # with no storage to read back, probe whether the backend still works
            adapter.to_numpy(adapter.from_numpy(np.zeros(1, float32.numpy), float32))

    changed = []
    for slot, (operand, storage) in enumerate(zip(request.operands, storages, strict=True)):
        before, after = operand.storage, adapter.to_numpy(storage)
        if not has_same_bits(after, before.flat):
            changed.append((slot, Array(as_dtype(after.dtype), (after.size,), after.reshape(-1))))
        if not operand.written:
            after = adapter.to_numpy(views[slot]) if request.expects_view else after
            for output, (_, exported) in enumerate(exports):
                if exported is not None and np.may_share_memory(exported, after):
                    aliased.append((output, slot))
    outputs = [output for output, _ in exports]
    seconds, fell_back = perf_counter() - start_time, bool(getattr(adapter, "fell_back", bool)())
    return Response(
        status,
        message,
        outputs,
        written,
        changed,
        aliased,
        strides,
        seconds,
        [*leaves],
        paths,
        tuple_error,
        fell_back,
        bool(message) and _is_unsupported(adapter, request, message),
    )
