"""Runs the stored calls of a kernel's findings again. It never runs a stored script."""

import ast
import runpy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf, nan
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict

from opconform.conformance.kernel_check.kernel_source import import_function
from opconform.conformance.reference_check.client import KernelWorker, start_server
from opconform.conformance.reference_check.kernelbench import KernelBenchSource
from opconform.conformance.reference_check.libraries import ArrayLibrary, import_library
from opconform.conformance.reference_check.problem import Arguments, Problem
from opconform.conformance.reference_check.reference_behavior import describe_exception
from opconform.conformance.reference_check.sources import ProblemSource
from opconform.conformance.session.replay import ReplayResult
from opconform.conformance.session.settings import DEFAULT_TIMEOUT
from opconform.reports.results import Finding
from opconform.strategies.kernels.case import KernelCall
from opconform.strategies.kernels.values import EXAMPLE


def _evaluate_literal(node: ast.expr, arrays: Sequence[Any], library: Any) -> Any:
    """Evaluate literals, `arrays[i]`, and dtypes such as `torch.float16`."""
    match node:
        case ast.Subscript(ast.Name("arrays"), ast.Constant(int(index))):
            return arrays[index]
        case ast.Tuple(items) | ast.List(items):
            values = [_evaluate_literal(item, arrays, library) for item in items]
            return tuple(values) if isinstance(node, ast.Tuple) else values
        case ast.Dict(keys, items):
            pairs = zip(filter(None, keys), items, strict=True)
            return {ast.literal_eval(k): _evaluate_literal(v, arrays, library) for k, v in pairs}
        case ast.Name("inf" | "nan" as name):
            return {"inf": inf, "nan": nan}[name]
        case ast.UnaryOp(ast.USub(), ast.Name("inf")):
            return -inf
        case ast.Attribute(ast.Name("torch"), name) if library.NAME == "torch":
            if isinstance(dtype := getattr(library.torch, name, None), library.torch.dtype):
                return dtype
    return ast.literal_eval(node)


def _parse_source(source: str, library: ArrayLibrary, arrays: Sequence[Any] = ()) -> Any:
    try:
        return _evaluate_literal(ast.parse(source, mode="eval").body, arrays, library)
    except (SyntaxError, ValueError):
        raise ValueError(f"its arguments are not all literals: {source[:200]}") from None


def _rebuild_values(stored: Mapping[str, Any], index: int, library: ArrayLibrary) -> Any:
    """Return the elements of an input, with size 1 along each axis of stride 0."""
    call, record = msgspec.convert(stored["call"], KernelCall), stored["inputs"][index]
    shape, recipe, strides = call.shapes[index], call.recipes[index], record["storage"][2]
    dtype, device = record["dtype"], record["device"]
    if recipe != EXAMPLE:
        values = library.make_array(shape, dtype, device, record["seed"], **asdict(recipe))
        return values[(*(slice(None if stride else 1) for stride in strides), ...)]
    if (elements := _parse_source(record["elements"], library)) is None:
        raise ValueError("it needs the values of the example, which were too large to store")
    stored_shape = tuple(
        n if stride else min(n, 1) for n, stride in zip(shape, strides, strict=True)
    )
    return library.make_literal(elements, stored_shape, dtype, device)


def _lay_out(values: Any, stored: Mapping[str, Any], index: int, library: ArrayLibrary) -> Any:
    size, offset, strides = stored["inputs"][index]["storage"]
    storage = library.fill_storage(values, size, offset, strides)
    return library.view_storage(storage, tuple(stored["call"]["shapes"][index]), offset, strides)


def rebuild_inputs(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the array inputs of a stored call as NumPy views."""
    library, host = import_library(stored["kernel"]["library"]), import_library("numpy")
    inputs = {}
    for index, record in enumerate(stored["inputs"]):
        values = library.to_numpy(_rebuild_values(stored, index, library)).astype(record["dtype"])
        inputs[record["name"]] = _lay_out(values, stored, index, host)
    return inputs


@dataclass(frozen=True)
class StoredSource:
    """The problem of a finding of `check`, whose example is the stored call."""

    stored: Mapping[str, Any]
    definitions_path: str | None

    def _import_role(self, role: str, definitions: Mapping[str, Any]) -> Any:
        if role in definitions:
            return definitions[role]
        if not (location := self.stored["kernel"][role]):
            raise ValueError(
                f"the {role} has no importable name; pass --backend FILE.py that defines `{role}`"
            )
        return import_function(**location)

    def load_problem(self) -> Problem:
        try:
            path = self.definitions_path
            definitions = runpy.run_path(path) if path else {}
            kernel, reference = (
                self._import_role(role, definitions) for role in ("kernel", "reference")
            )
        except ValueError:
            raise
        except Exception as error:
            raise ValueError(f"importing it raised {describe_exception(error)}") from None
        stored, library = self.stored, import_library(self.stored["kernel"]["library"])
        arrays = [
            _lay_out(_rebuild_values(stored, index, library), stored, index, library)
            for index in range(len(stored["inputs"]))
        ]
        arguments = Arguments(
            *(_parse_source(text, library, arrays) for text in stored["arguments"])
        )
        inputs = arguments.keywords or arguments.positional
        return Problem(kernel, reference, inputs, **self.stored["kernel"]["options"])


def _replay_finding(finding: Finding, path: str | None) -> ReplayResult:
    try:
        calls = [msgspec.convert(stored["call"], KernelCall) for stored in finding.cases]
        locator = finding.cases[-1]["kernel"]
        source: ProblemSource = StoredSource(finding.cases[-1], path)
        if "kernelbench" in locator:
            source = KernelBenchSource(**locator["kernelbench"])
            source = replace(source, solution=path or source.solution)
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise ValueError(f"the case of {finding.id} is damaged: {error!r}") from None
    try:
        library = locator.get("library", "torch")
        with (
            start_server(library) as server,
            KernelWorker(server, source, 2 * DEFAULT_TIMEOUT) as worker,
        ):
            if len(worker.request("describe_problem").operands) != len(calls[-1].recipes):
                return ReplayResult(finding, skip_reason="the kernel's parameters have changed")
            result = [worker.run_call(call) for call in calls][-1]
    except (ValueError, MemoryError) as error:
        return ReplayResult(finding, skip_reason=str(error))
    if result.rejection:
        return ReplayResult(
            finding, skip_reason=f"the reference rejects its input: {result.rejection}"
        )
    violations = sorted(result.violations, key=lambda violation: violation.kind != finding.kind)
    return ReplayResult(finding, *(violation.message for violation in violations[:1]))


def replay_kernel_findings(findings: Sequence[Finding], path: str | None) -> Iterator[ReplayResult]:
    """`path` is another solution file, or a file that defines `kernel`, `reference` or both."""
    if path and not Path(path).is_file():
        raise ValueError(f"--backend must be a Python file for a kernel's findings, got {path!r}")
    return (_replay_finding(finding, path and str(Path(path).resolve())) for finding in findings)
