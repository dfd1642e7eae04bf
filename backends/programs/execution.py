"""Executes programs inside the worker process."""

import operator
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import combinations
from math import inf, nan
from pkgutil import resolve_name
from typing import Any

import numpy as np

from opconform.backends import catalog
from opconform.backends.adapter import Adapter
from opconform.backends.programs.compilers import Compiler
from opconform.backends.programs.protocol import (
    CallInputs,
    CallResponse,
    Function,
    Name,
    ProgramRequest,
    ProgramResponse,
)
from opconform.backends.programs.source import format_function, format_program_call
from opconform.backends.worker.execution import export_output
from opconform.oracle.dtypes import DType
from opconform.oracle.tensors.array import Array

_MAX_MESSAGE_LENGTH = 300


def _format_exception(error: Exception) -> str:
    """Return one line. A C++ compiler's diagnostic is preferred to its long command line."""
    text = str(error).partition("\n\nSet TORCH")[0].partition("\n\nWhile executing")[0]
    if diagnostic := re.search(r"^\S+: (error: .*)", text, re.MULTILINE):
        text = f"{text.splitlines()[0]}: {diagnostic[1]}"
    return " ".join(f"{type(error).__name__}: {text}".split())[:_MAX_MESSAGE_LENGTH]


def _is_in_generated_source(error: Exception) -> bool:
    """Return whether `error` is a defect of the source code that opconform wrote."""
    filename = traceback.extract_tb(error.__traceback__)[-1].filename
    return isinstance(error, NameError | SyntaxError) and filename in ("<string>", __file__)


def _locate_exception(error: Exception, body: Function) -> int | None:
    """Return the instruction that the message of `error` names, by its line or its result."""
    if line := re.search(r'File "<string>", line (\d+), in program', str(error)):
        return min(int(line[1]) - 2, len(body.instructions) - 1)
    name = re.search(r"While executing %(\w+)", str(error))
    indices = (i for i, item in enumerate(body.instructions) if name and name[1] in item.results)
    return next(indices, None)


class ProgramExecutor:
    def __init__(self, adapter: Adapter, *, uses_source: bool) -> None:
        """A compiler needs source code. Without `uses_source`, each call goes to the adapter."""
        self._adapter, self._uses_source = adapter, uses_source
        self.templates = templates = adapter.declare().phrases
        self._globals = {"np": np, "operator": operator, "inf": inf, "nan": nan}
        if not templates.call:
            exec("\n".join([templates.imports, *templates.definitions.values()]), self._globals)

    def _interpret(self, function: Function, *arguments: Any) -> tuple[Any, ...]:
        adapter, variables = self._adapter, dict(zip(function.parameters, arguments, strict=True))

        def convert(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(convert, value))
            if type(value) is Name:
                return variables[value]
            return adapter.dtype(value) if type(value) is DType else value

        for name, args, kwargs, results, returns_tuple in function.instructions:
            keywords = {key: convert(value) for key, value in kwargs.items()}
            result = adapter.call(name, [*map(convert, args)], keywords)
            if results:
                variables.update(zip(results, result if returns_tuple else [result], strict=True))
        return tuple(variables[name] for name in function.outputs)

    def _define_function(self, function: Function) -> Callable[..., Any]:
        if not self._uses_source:
            return partial(self._interpret, function)
        namespace: dict[str, Any] = dict(self._globals)
        exec(format_function(self.templates, "program", function), namespace)
        return namespace["program"]  # type: ignore[no-any-return]

    def _create_array(self, array: Array) -> Any:
        vector = self._adapter.from_numpy(array.flat.copy(), array.dtype)
        return self._adapter.view(vector, "reshape", array.shape)

    def _call_program(
        self, request: ProgramRequest, body: Callable[..., Any], call: CallInputs
    ) -> CallResponse:
        inputs = [*map(self._create_array, call.arrays)]
        arguments = self._define_function(request.setup)(*inputs)
        namespace = {
            **self._globals,
            "program": body,
            **dict(zip(request.body.parameters, arguments, strict=True)),
            **{f"g{index}": self._create_array(g) for index, g in enumerate(call.cotangents)},
        }
        outputs = eval(format_program_call(self.templates, request, "program"), namespace)
        exports = [export_output(self._adapter, array) for array in (*outputs, *inputs)]
        arrays = [(index, array) for index, (_, array) in enumerate(exports) if array is not None]
        shared_pairs = {
            (first_index, second_index)
            for (first_index, first), (second_index, second) in combinations(arrays, 2)
            if np.shares_memory(first, second)
        }
        return CallResponse([output for output, _ in exports], shared_pairs)

    def compile_function(
        self, compiler: Compiler, stage: str, is_batch: bool, function: Any
    ) -> Any:
        exec(compiler.reset_statement, self._globals)
        if is_batch and compiler.batch_function and stage == compiler.stages[-1]:
            return resolve_name(compiler.batch_function)(function)
        return eval(compiler.format_expression(stage), self._globals, {"program": function})

    def execute(
        self, request: ProgramRequest, compile_function: Callable[[Any], Any] | None
    ) -> ProgramResponse:
        calls: list[CallResponse] = []
        try:
            body = self._define_function(request.body)
            body = compile_function(body) if compile_function else body
            calls.extend(self._call_program(request, body, call) for call in request.calls)
        except Exception as error:
            if _is_in_generated_source(error):
                return ProgramResponse("setup-failed", _format_exception(error))
            index = _locate_exception(error, request.body)
            return ProgramResponse("raised", _format_exception(error), calls, False, index)
        fell_back = bool(compile_function and getattr(self._adapter, "fell_back", bool)())
        return ProgramResponse("returned", "", calls, fell_back)


@cache
def _get_executor(backend: str, dialect: str | None, uses_source: bool) -> ProgramExecutor:
    return ProgramExecutor(catalog.load(backend, dialect)(), uses_source=uses_source)


def execute_programs(
    backend: str,
    dialect: str | None,
    compiler: Compiler | None,
    stage: str | None,
    is_batch: bool,
    requests: Sequence[ProgramRequest],
) -> Iterator[ProgramResponse]:
    """Yield each response: from the compiler backend `stage`, or eagerly if that is None."""
    executor = _get_executor(backend, dialect, bool(compiler))
    transform = (
        partial(executor.compile_function, compiler, stage, is_batch)
        if compiler and stage
        else None
    )
    for request in requests:
        yield executor.execute(request, transform)
