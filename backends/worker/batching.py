"""Executes many requests in one compilation, inside the worker process."""

from collections.abc import Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

from opconform.backends.adapter import BatchCall, BatchFunction, BatchingAdapter
from opconform.backends.worker.execution import (
    build_operands,
    convert_call,
    observe_call,
    rewrite_operands,
)
from opconform.backends.worker.protocol import Request, Response


class _BuiltRequest(NamedTuple):
    """A request whose operands are the library's arrays."""

    request: Request
    storages: Sequence[Any]
    views: Sequence[Any]
    call: BatchCall


def _build_request(adapter: BatchingAdapter, request: Request) -> _BuiltRequest:
    operands = [operand.get_warm_up_operand() for operand in request.operands]
    storages, views = build_operands(adapter, operands)
    call = BatchCall(
        *convert_call(adapter, request, views),
        [views[slot] for slot in request.inputs],
        [views[slot] for slot in request.cotangents],
    )
    return _BuiltRequest(request, storages, views, call)


def _can_batch(adapter: BatchingAdapter, request: Request) -> bool:
    """Ask the adapter, with operands that it may overwrite."""
    try:
        return adapter.can_batch(_build_request(adapter, request).call)
    except Exception:
        return False


def _needs_earlier_call(request: Request) -> bool:
    return request.call_twice or any(operand.rewritten for operand in request.operands)


def _run_round(
    adapter: BatchingAdapter, run_calls: BatchFunction, requests: Sequence[Request]
) -> list[Response]:
    """Run the compiled batch on one request of each form."""
    start_time = perf_counter()
    built = [_build_request(adapter, request) for request in requests]
    earlier_results: Sequence[Any] = [()] * len(requests)
    if any(map(_needs_earlier_call, requests)):
        # The other requests get separate operands here, since a call may overwrite them.
        earlier_calls = [
            (item if _needs_earlier_call(item.request) else _build_request(adapter, item.request))
            for item in built
        ]
        with suppress(Exception):  # the ones of a warm-up call need not be valid
            earlier_results = run_calls([item.call for item in earlier_calls])
        for item in built:
            rewrite_operands(adapter, item.request, item.storages)
    results = run_calls([item.call for item in built])
    return [
        observe_call(
            adapter,
            item.request,
            item.storages,
            item.views,
            iter([result, earlier_result]).__next__,
            start_time,
        )
        for item, result, earlier_result in zip(built, results, earlier_results, strict=True)
    ]


def execute_batch(
    adapter: BatchingAdapter, forms: Sequence[Sequence[Request]]
) -> list[list[Response]] | None:
    """Return the responses for each form, or None if the batch raised.

    The requests of a form differ only in their elements, so one compilation serves them all. A form
    that the adapter cannot batch gets no responses.
    """
    responses: list[list[Response]] = [[] for _ in forms]
    batched = {index: form for index, form in enumerate(forms) if _can_batch(adapter, form[0])}
    if not batched:
        return responses
    try:
        run_calls = adapter.compile_batch(
            [_build_request(adapter, form[0]).call for form in batched.values()]
        )
        for round_index in range(max(map(len, batched.values()))):
            requests = [form[round_index % len(form)] for form in batched.values()]
            round_responses = _run_round(adapter, run_calls, requests)
            for index, response in zip(batched, round_responses, strict=True):
                if round_index < len(forms[index]):
                    responses[index].append(response)
    except Exception:
        return None
    return responses
