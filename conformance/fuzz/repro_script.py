"""The standalone script of a failing program. It exits non-zero while the fault is present."""

import re
from math import ceil

import numpy as np

from opconform.backends.programs.protocol import ProgramRequest
from opconform.backends.programs.source import (
    format_function,
    format_instruction,
    format_names,
    format_program_call,
    format_value,
)
from opconform.backends.repro_templates import ReproTemplates
from opconform.backends.worker.protocol import Operand
from opconform.conformance.findings.repro_operands import format_literal, write_operand
from opconform.conformance.findings.repro_script import select_definitions
from opconform.conformance.fuzz.comparison import ProgramFailure, get_result_names
from opconform.oracle.interpreter.memory import Sharing
from opconform.oracle.tensors.array import Array
from opconform.reports.results import FindingKind

_MAX_LISTED_ELEMENTS = 24
_MAX_PERIOD = 32


def _write_array(templates: ReproTemplates, name: str, array: Array) -> list[str]:
    if templates.vector or templates.call:
        storage = Array(array.dtype, array.flat.shape, array.flat)
        return write_operand(templates, name, Operand(storage, [("reshape", array.shape)]))
    xp, dtype = templates.namespace, format_value(templates, array.dtype)
    flat = array.flat.astype(float) if array.dtype.is_floating else array.flat
    if not flat.size:
        return [f"{name} = {xp}.zeros({array.shape}, dtype={dtype})"]
    elements = format_literal(flat.reshape(array.shape).tolist())
    for period in range(1, _MAX_PERIOD) if flat.size > _MAX_LISTED_ELEMENTS else ():
        if np.resize(flat[:period], flat.size).tobytes() == flat.tobytes():
            elements = (
                f"np.resize({format_literal(flat[:period].tolist())}, {array.shape}).tolist()"
            )
            break
    return [f"{name} = {xp}.{'tensor' if xp == 'torch' else 'asarray'}({elements}, dtype={dtype})"]


def _write_assertion(templates: ReproTemplates, failure: ProgramFailure) -> list[str]:
    names = [get_result_names(failure.case.program)[index] for index in failure.result_indices]
    if not names:
        return []
    name, expected = names[0], failure.expected
    if failure.kind == FindingKind.ALIASED:
        first, second = failure.result_indices
        sharing = failure.case.expectations[failure.call_index].sharing[first, second]
        is_bfloat16 = templates.namespace == "torch" and expected.dtype.is_extension
        view = f".view(torch.int{expected.dtype.bits})" if is_bfloat16 else ""
        arrays = ", ".join(f"np.from_dlpack({name}{view})" for name in names)
        arrays = ", ".join(names) if templates.namespace == "np" else arrays
        return [f"assert {'not ' * (sharing is Sharing.NEVER)}np.shares_memory({arrays})"]
    if failure.kind == FindingKind.DTYPE:
        return [f"assert {name}.dtype == {format_value(templates, expected.dtype)}, {name}.dtype"]
    if failure.wrong_indices is None:
        return [f"assert tuple({name}.shape) == {expected.shape}, {name}.shape"]
    elements = re.sub(r"\barray\b", name, templates.elements)
    is_short = expected.flat.size <= _MAX_LISTED_ELEMENTS
    if expected.is_exact and is_short and not np.isnan(expected.flat).any():
        literal = format_literal(expected.flat.tolist())
        return [f"actual = {elements}", f"assert actual == {literal}, actual"]
    index = int(failure.wrong_indices[0])
    value, tolerance = expected.flat[index].item(), float(expected.tolerances[index])
    condition = f"abs(actual - {value!r}) <= {tolerance!r}" if tolerance else f"actual == {value!r}"
    condition = "np.isnan(actual)" if np.isnan(value) else condition
    return [f"actual = {elements}[{index}]", f"assert {condition}, actual"]


def _write_calls(
    templates: ReproTemplates, request: ProgramRequest, failure: ProgramFailure, callee: str
) -> list[str]:
    program, lines = failure.case.program, []
    results = get_result_names(program)[: len(program.differentiable or program.outputs)]
    for call in request.calls[: failure.call_index + 1]:
        cotangent_names = [f"g{index}" for index in range(len(call.cotangents))]
        names = [*request.setup.parameters, *cotangent_names]
        for name, array in zip(names, [*call.arrays, *call.cotangents], strict=True):
            lines += _write_array(templates, name, array)
        lines += [format_instruction(templates, view) for view in request.setup.instructions]
        assignment = f"{format_names(results)} = " if results else ""
        lines.append(assignment + format_program_call(templates, request, callee))
    if not failure.result_indices and templates.namespace != "torch":
        # A lazy library fails only when a result is read.
        lines += [re.sub(r"\barray\b", name, templates.elements) for name in results]
    return lines


def build_program_script(
    templates: ReproTemplates,
    request: ProgramRequest,
    failure: ProgramFailure,
    compile_expression: str,
    timeout: float,
) -> str:
    """Return the script. With an empty `compile_expression`, it runs the program eagerly."""
    lines = [f"compiled = {compile_expression}"] if compile_expression else []
    if failure.kind == FindingKind.HANG:
        lines.append(f"faulthandler.dump_traceback_later({ceil(timeout)}, exit=True)")
    lines += _write_calls(
        templates, request, failure, "compiled" if compile_expression else "program"
    )
    lines += _write_assertion(templates, failure)
    function, body = format_function(templates, "program", request.body), "\n".join(lines)
    parts = [*select_definitions(templates.definitions, function + body), function]
    source = "\n".join([templates.imports, *parts, body])
    imports = [f"import {name}" for name in ("faulthandler", "operator") if f"{name}." in source]
    imports += ["from math import inf, nan"] * bool(re.search(r"\b(inf|nan)\b", source))
    imports += ["import numpy as np"] * bool(re.search(r"\bnp\.", source))
    header = "\n".join(filter(None, [*imports, templates.imports])) + "\n"
    return "\n\n".join([header, *parts, body + "\n"])
