"""The results-file records of a kernel's diagnosed failures."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import msgspec

from opconform.conformance.reference_check.client import KernelWorker
from opconform.conformance.reference_check.diagnosis import Diagnosis
from opconform.conformance.reference_check.libraries import import_library
from opconform.conformance.reference_check.messages import ArrayRecord, CallDetails, Violation
from opconform.conformance.reference_check.repro_script import format_script
from opconform.oracle.tensors.indexing import get_row_major_strides
from opconform.reports.results import Comparison, Element, ErrorMap, Finding, Operand
from opconform.strategies.kernels.case import SINGLE_CALL, InputSpace, KernelCall, KernelCase
from opconform.strategies.kernels.layouts import DENSE, GUARDED
from opconform.strategies.kernels.values import EXAMPLE
from opconform.strategies.kernels.variations import EXAMPLE_VALUES, NONFINITE_VARIATIONS, ORDINARY

_MAX_SHOWN_OPERANDS = 8
_MAX_INLINE_ELEMENTS = 6
_MAX_NAMED_CONDITIONS = 3


@dataclass(frozen=True)
class KernelOrigin:
    """How a repro script and `opconform replay` find the kernel again."""

    name: str
    definition: str
    """The statements that define `kernel` in a script."""
    locator: Mapping[str, Any]
    """JSON data from which `replay` builds a `ProblemSource`."""
    helpers: Sequence[Callable[..., Any]]
    """The functions that `definition` may call."""


def get_primary_dtype(space: InputSpace) -> str:
    dtypes = [operand.dtype for operand in space.operands]
    return next((dtype for dtype in dtypes if "float" in dtype), dtypes[0])


def _format_number(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, float | complex) else str(value)


def _format_operand(record: ArrayRecord, variation: str, layout: str) -> str:
    text = f"{record.name} = {record.dtype}{list(record.shape)}"
    if 0 < prod(record.shape) <= _MAX_INLINE_ELEMENTS:
        text += f" [{', '.join(map(_format_number, record.first_elements))}]"
    elif variation != ORDINARY:
        text += f" with {variation}"
    if record.strides != get_row_major_strides(record.shape):
        return f"{text}, {layout}: strides {record.strides}"
    return f"{text}, offset {record.offset}" if record.offset else text


def _format_call(case: KernelCase, details: CallDetails) -> str:
    parts = list(map(_format_operand, details.operands, case.variations, case.layouts))
    parts += [
        _format_operand(g, case.cotangent_variation, case.layouts[-1])
        for g in details.cotangents
        if g
    ]
    repetition = [f"the batch repeated {case.repeat_count:,} times"] * (case.repeat_count > 1)
    return "; ".join([*parts, *repetition])


def _build_operand(record: ArrayRecord) -> Operand:
    is_inexact = "float" in record.dtype or "complex" in record.dtype
    has_gaps = record.storage_size > prod(record.shape) or 0 in record.strides
    poison = "nan" if is_inexact else "True" if record.dtype == "bool" else "111"
    return Operand(
        record.name,
        record.dtype,
        list(record.shape),
        list(map(_format_number, record.first_elements)),
        record.storage_size,
        record.offset,
        list(record.strides),
        poison if has_gaps else "",
    )


def _build_error_map(violation: Violation) -> ErrorMap | None:
    output = violation.comparison
    if not (output and output.mismatch and (blocks := output.mismatch.error_map)):
        return None
    ratios = [[float(f"{ratio:.3g}") for ratio in row] for row in blocks.cells]
    return ErrorMap((blocks.rows_per_cell, blocks.columns_per_cell), ratios, list(output.shape))


def _build_comparison(violation: Violation, original: Violation) -> Comparison | None:
    output = violation.comparison
    if not (output and output.mismatch and output.mismatch.wrong_elements):
        return None
    elements = [
        Element(
            ", ".join(map(str, element.index)),
            _format_number(element.expected)
            + f" ± {element.tolerance:.2g}" * bool(element.tolerance),
            _format_number(element.actual),
            wrong=True,
        )
        for element in output.mismatch.wrong_elements
    ]
    error_map = _build_error_map(original if original.subject == violation.subject else violation)
    shape, wrong_count = list(output.shape), output.mismatch.wrong_count
    return Comparison(violation.subject, shape, wrong_count, elements, error_map)


def _format_message(violation: Violation, comparison: Comparison | None) -> str:
    if not comparison:
        return violation.message
    first = comparison.elements[0]
    return f"{violation.message}; at [{first.index}] expected {first.expected}, got {first.actual}"


def classify_scenario(diagnosis: Diagnosis) -> str:
    """Return the scenario of what the failure needs, which may not be the one that found it."""
    case, sizes = diagnosis.case, diagnosis.size_conditions.values()
    conditions = {
        "nonfinite": bool(set(case.variations) & set(NONFINITE_VARIATIONS)),
        "huge": case.repeat_count > 1,
        "effects": case.sequence != SINGLE_CALL or bool(diagnosis.preceding_calls),
        "empty": 0 in sizes,
        "noncontiguous": not set(case.layouts) <= {DENSE, GUARDED} and case.scenario != "example",
        "special": not {*case.variations, case.cotangent_variation} <= {ORDINARY, EXAMPLE_VALUES},
        "size1": 1 in sizes,
    }
    return next((name for name, holds in conditions.items() if holds), diagnosis.original_scenario)


def _describe_cause(diagnosis: Diagnosis, space: InputSpace) -> str:
    """Return what the failure needs, as a phrase that follows "gives wrong values"."""
    case, dimensions = diagnosis.case, space.shape_model.dimensions
    names = [*(operand.name for operand in space.operands), "the cotangent"]
    conditions = [
        *(
            f"{name} is {layout}"
            for name, layout in zip(names, case.layouts, strict=True)
            if layout != DENSE
        ),
        *(
            f"{name} has {values}"
            for name, values in zip(
                names, (*case.variations, case.cotangent_variation), strict=True
            )
            if values != ORDINARY
        ),
        *(
            f"{dimensions[index].name} = {size}"
            for index, size in diagnosis.size_conditions.items()
        ),
    ]
    phrases = [f"when {' and '.join(conditions[:_MAX_NAMED_CONDITIONS])}"] * bool(conditions)
    phrases += [case.sequence] * (case.sequence != SINGLE_CALL)
    phrases += ["after other calls"] * bool(diagnosis.preceding_calls)
    phrases += ["past 2^31 elements"] * (case.repeat_count > 1)
    return ", ".join(phrases) or "for ordinary inputs"


def _encode_call(call: KernelCall, details: CallDetails, origin: KernelOrigin) -> dict[str, Any]:
    input_count = len(details.operands) - len(details.state_names)
    inputs = [
        {
            "name": record.name,
            "seed": record.seed,
            "dtype": record.dtype,
            "device": record.device,
            "storage": [record.storage_size, record.offset, record.strides],
            # A string, because JSON has no infinity.
            "elements": repr(record.stored_elements) if recipe == EXAMPLE else None,
        }
        for record, recipe in zip(details.operands[:input_count], call.recipes, strict=False)
    ]
    return {
        "kernel": dict(origin.locator),
        "arguments": [details.positional_source, details.keyword_source],
        "inputs": inputs,
        "call": msgspec.to_builtins(call),
    }


def build_finding(
    worker: KernelWorker, space: InputSpace, origin: KernelOrigin, diagnosis: Diagnosis
) -> Finding:
    violation, failing_call = diagnosis.violation, space.build_call(diagnosis.case)
    assert failing_call
    calls = [
        (call, worker.request("describe_call", call))
        for call in (*diagnosis.preceding_calls, failing_call)
    ]
    details: CallDetails = calls[-1][1]
    comparison = _build_comparison(violation, diagnosis.original_violation)
    confirmation = worker.request("confirm_call", failing_call) if comparison else []
    digest = hashlib.sha256(repr((violation.key, diagnosis.case)).encode()).hexdigest()[:6]
    records = [*details.operands, *filter(None, details.cotangents)]
    return Finding(
        op=origin.name,
        scenario=classify_scenario(diagnosis),
        kind=violation.kind,
        dtype=get_primary_dtype(space),
        known=False,
        message=_format_message(violation, comparison),
        repro=format_script(
            import_library(space.library), origin.definition, origin.helpers, calls, violation
        ),
        id=f"{origin.name}-{digest}",
        call=_format_call(diagnosis.case, details),
        notes=[*diagnosis.notes, *confirmation],
        failures=diagnosis.failure_count,
        cases=[_encode_call(*pair, origin) for pair in calls],
        operands=list(map(_build_operand, records[:_MAX_SHOWN_OPERANDS])),
        comparison=comparison,
        cause=_describe_cause(diagnosis, space),
    )
