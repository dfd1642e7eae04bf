"""Formatting a call in one line."""

from itertools import chain

from opconform.backends.worker.protocol import Response
from opconform.conformance.comparison.formatting import format_array
from opconform.conformance.execution.prepared_case import PreparedCase
from opconform.strategies.inputs.memory_layouts import CONTIGUOUS

_MAX_SHOWN_OPERANDS = 8


def format_call(prepared: PreparedCase, response: Response) -> str:
    """Return text such as "x = float32[3] {1.0, 1.0, 1.0}, strides (0,); axis=0"."""
    call = prepared.case.call
    parts = _format_operands(prepared, response)
    if len(parts) > _MAX_SHOWN_OPERANDS:
        parts[_MAX_SHOWN_OPERANDS:] = ["…"]
    if prepared.case.passes_x1_twice:
        parts.append("x2 is x1")
    options = [
        f"{name}={value!r}"
        for name, value in call.args.items()
        if not any(call.iter_arrays([name]))
    ]
    if options:
        parts.append(", ".join(options))
    if overlap := prepared.request.kwargs.get("overlap"):
        kind, index, _ = overlap
        name = prepared.operand_layouts[prepared.request.args[index]].name
        parts.append(f"out overlaps {name} ({kind})")
    if call.inplace:
        parts.append("in place")
    if prepared.request.seeds:
        parts.append(f"{prepared.request.mode} mode")
    return "; ".join(parts)


def _format_operands(prepared: PreparedCase, response: Response) -> list[str]:
    request = prepared.request
    arrays = dict(prepared.case.call.iter_arrays())
    seeds = chain(prepared.expectation.cotangents, *prepared.expectation.seeds)
    for slot, seed in zip(chain(request.cotangents, *request.seeds), seeds, strict=False):
        arrays[prepared.operand_layouts[slot].name] = seed
    texts = []
    for index, (name, shape, layout) in enumerate(prepared.operand_layouts):
        if name in arrays:
            text = f"{name} = {format_array(arrays[name])}"
        else:  # a destination, whose elements are irrelevant
            text = f"{name} = {request.operands[index].storage.dtype}{list(shape)}"
        if layout.rewritten:
            text += ", which held ones for the call before"
        elif layout != CONTIGUOUS and response.strides:
            text += f", strides {tuple(response.strides[index])}"
        texts.append(text)
    return texts
