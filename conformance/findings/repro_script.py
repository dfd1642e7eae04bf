"""Generating a standalone script that exits non-zero for as long as a failure occurs.

No text from a backend's response goes into a script: only numbers, and names from the dialect and
the adapter. The final assertion comes from the failure's `Violation`.
"""

import inspect
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from opconform.backends.adapters.call_wrappers import CALL_WRAPPERS
from opconform.backends.repro_templates import ReproTemplates
from opconform.backends.worker.protocol import Operand, Slot
from opconform.conformance.comparison.violation import Violation, wrap_in_try
from opconform.conformance.execution.case_checker import Failure
from opconform.conformance.execution.prepared_case import PreparedRequest
from opconform.conformance.findings.repro_operands import (
    format_dtype,
    format_literal,
    write_operand,
)
from opconform.oracle.dtypes import DType

_STANDARD_MODULES = ("base64", "builtins", "faulthandler", "inspect", "operator", "sys", "zlib")
_QUALIFIED_PREFIXES = ("operator.", "builtins.", "jax.", "scipy.")
"""A function whose name starts with one of these is not in the library's namespace."""
_FORCE_EVALUATION_SOURCE = """def force_evaluation(result):
    for output in result if isinstance(result, tuple | list) else [result]:
        if hasattr(output, "shape"):
            count, size = len(elements(output)), np.prod(np.array(output.shape, float))
            assert count == size or np.isnan(size), (count, output.shape)
    return result
"""


def build_repro_script(
    templates: ReproTemplates,
    preceding_calls: Sequence[PreparedRequest],
    failure: Failure,
    timeout: float,
) -> str:
    """Return a script that makes `preceding_calls`, and then the call of `failure`."""
    lines = []
    for prepared in preceding_calls:
        call_writer = _CallWriter(templates, prepared)
        lines += [*call_writer.write_setup(), *wrap_in_try(call_writer.format_call(), "pass"), ""]
    writer = _FailureWriter(templates, failure, timeout)
    body = "\n".join([*lines, *writer.write_setup(), *failure.violation.write_assertion(writer)])
    available_definitions = {
        "elements": f"def elements(array):\n    return {templates.elements}\n",
        "force_evaluation": _FORCE_EVALUATION_SOURCE,
        **_get_call_wrapper_sources(),
        **templates.definitions,
    }
    definitions = [f"\n\n{source}" for source in select_definitions(available_definitions, body)]
    return "\n".join([*_write_imports(templates, definitions, body), *definitions, "", body, ""])


def _write_imports(templates: ReproTemplates, definitions: Sequence[str], body: str) -> list[str]:
    source = "".join([templates.imports, *definitions, body])
    lines = [f"import {name}" for name in _STANDARD_MODULES if f"{name}." in source]
    if re.search(r"\b(inf|nan)\b", body):
        lines.append("from math import inf, nan")
    if lines:
        lines.append("")
    lines.append("import numpy as np")
    if templates.imports:
        lines.append(templates.imports)
    return lines


@cache
def _get_call_wrapper_sources() -> dict[str, str]:
    return {name: inspect.getsource(function) for name, function in CALL_WRAPPERS.items()}


def select_definitions(definitions: Mapping[str, str], source: str) -> list[str]:
    """Return the `definitions` that `source` calls, directly or indirectly, callees first."""
    called_names = [name for name in definitions if re.search(rf"(?<![\w.]){name}\(", source)]
    if not called_names:
        return []
    remaining = {name: text for name, text in definitions.items() if name not in called_names}
    called_sources = [definitions[name] for name in called_names]
    return [*select_definitions(remaining, "".join(called_sources)), *called_sources]


class _CallWriter:
    """Writes the source code of one request."""

    def __init__(self, templates: ReproTemplates, prepared: PreparedRequest) -> None:
        self._templates, self.prepared = templates, prepared
        self.namespace = templates.namespace
        self.operand_names = [
            operand.name.replace("[", "_").replace("]", "") for operand in prepared.operand_layouts
        ]

    def write_setup(self) -> list[str]:
        """Return statements that leave the operands in the state in which the call finds them."""
        operands = self.prepared.request.operands
        lines = self._write_operands([operand.get_warm_up_operand() for operand in operands])
        if any(operand.rewritten for operand in operands):
            lines += wrap_in_try(self.format_call(), "pass")
        for name, operand in zip(self.operand_names, operands, strict=True):
            if operand.rewritten:
                lines += write_operand(self._templates, "new_values", Operand(operand.storage, ()))
                lines.append(f"{name}_storage[...] = new_values")
        return lines

    def write_row_major_operands(self) -> list[str]:
        return self._write_operands(self.prepared.request.contiguous_operands)

    def _write_operands(self, operands: Sequence[Operand]) -> list[str]:
        return [
            line
            for name, operand in zip(self.operand_names, operands, strict=True)
            for line in write_operand(self._templates, name, operand)
        ]

    def format_dtype(self, dtype: DType) -> str:
        return format_dtype(self._templates, dtype)

    def format_call(self, *, force_evaluation: bool = False) -> str:
        request = self.prepared.request
        if request.seeds:
            call = self._fill_template(self._templates.derivatives)
        elif request.function:
            call = self._fill_template(self._templates.gradients if request.inputs else "{call}")
        else:  # the request reads its operand back
            call = self.operand_names[0]
        return f"force_evaluation({call})" if force_evaluation and self._templates.lazy else call

    def format_path_query(self) -> str:
        return self._fill_template(self._templates.path or "{call}")

    def _fill_template(self, template: str) -> str:
        request, templates = self.prepared.request, self._templates
        positional = list(map(self._format_argument, request.args))
        keywords = [
            f"{name}={self._format_argument(value)}" for name, value in request.kwargs.items()
        ]
        fields = {
            "function": request.function,
            "positional": ", ".join(positional),
            "keywords": ", ".join(keywords),
        }
        call = templates.call.format(**fields) or self._format_default_call(positional, keywords)
        return template.format(
            **fields,
            call=templates.around.format(call=call),
            inputs=", ".join(map(self._format_argument, request.inputs)),
            cotangents=", ".join(map(self._format_argument, request.cotangents)),
            mode=request.mode.value,
            seeds=", ".join(self._format_argument(tuple(slots)) for slots in request.seeds),
        )

    def _format_default_call(self, positional: list[str], keywords: list[str]) -> str:
        """Format a call of `name`, of the method `.name`, or of `wrapper:name`."""
        wrapper, _, function = self.prepared.request.function.rpartition(":")
        if function.startswith("."):
            callee, positional = positional[0] + function, positional[1:]
        elif function in self._templates.definitions or function.startswith(_QUALIFIED_PREFIXES):
            callee = function
        else:
            callee = f"{self.namespace}.{function}"
        if wrapper:
            positional = [self.namespace, callee if function else "None", *positional]
        return f"{wrapper or callee}({', '.join(positional + keywords)})"

    def _format_argument(self, value: Any) -> str:
        if isinstance(value, tuple):
            items = ", ".join(map(self._format_argument, value))
            return f"({items},)" if len(value) == 1 else f"({items})"
        if isinstance(value, Slot):
            return self.operand_names[value]
        return self.format_dtype(value) if isinstance(value, DType) else format_literal(value)


class _FailureWriter(_CallWriter):
    """Implements `ScriptWriter`, which documents the methods, for the call that failed."""

    def __init__(self, templates: ReproTemplates, failure: Failure, timeout: float) -> None:
        super().__init__(templates, failure.prepared)
        self.response, self.timeout = failure.response, timeout

    def write_call(self, *, force_evaluation: bool = False, needs_result: bool = True) -> list[str]:
        expectation = self.prepared.expectation
        may_raise = bool(expectation.call_error or expectation.may_raise)
        statement = f"actual = {self.format_call(force_evaluation=force_evaluation or may_raise)}"
        handler = f"{'sys.exit(0)' if needs_result else 'pass'}  # raising is allowed here"
        return wrap_in_try(statement, handler) if may_raise else [statement]

    def write_output(self, violation: Violation) -> list[str]:
        lines, output_index = self.write_call(), violation.output_index
        assert output_index is not None
        if violation.in_destination:
            pairs = zip(self.operand_names, self.prepared.request.operands, strict=True)
            destination_names = [name for name, operand in pairs if operand.written]
            lines.append(f"actual = {destination_names[output_index]}")
        elif subscript := self.response.subscripts[output_index]:
            lines.append(f"actual = actual{subscript}")
        return lines
