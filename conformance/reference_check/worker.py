"""The tasks that the worker process of a kernel check runs. Each is a generator of replies."""

import faulthandler
import os
import signal
import time
import traceback
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

from msgspec.structs import asdict

from opconform.backends.adapters.reference import trace_reference
from opconform.backends.adapters.reference_call import ReferenceCall
from opconform.conformance.reference_check.exact_confirmation import confirm_expected_values
from opconform.conformance.reference_check.kernel_call import KernelInvocation
from opconform.conformance.reference_check.messages import (
    CallDetails,
    CallResult,
    Phase,
    ProblemDescription,
    Violation,
)
from opconform.conformance.reference_check.problem import Problem
from opconform.conformance.reference_check.reference_behavior import (
    RejectedCallError,
    describe_exception,
    observe_reference,
)
from opconform.conformance.reference_check.sources import ProblemSource
from opconform.conformance.reference_check.stored_arrays import build_cotangents, build_operands
from opconform.conformance.reference_check.value_comparison import ValueComparator
from opconform.oracle.programs.errors import ReferenceRaisedError, UnusableReferenceError
from opconform.oracle.programs.graph import Kind, Program
from opconform.oracle.tensors.array import Shape
from opconform.strategies.kernels.case import KernelCall
from opconform.strategies.kernels.values import EXAMPLE, Recipe

STACK_DUMP_SIGNAL = signal.SIGUSR1
_MAX_CONCRETE_PROBE_SIZE = 1 << 18
"""Above this number of elements, the reference is probed with arrays that have no data."""


class Session:
    """Its public methods are the requests that the parent can make."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._library = problem, problem.library
        self._comparator = ValueComparator(problem)

    def describe_problem(self) -> Iterator[ProblemDescription]:
        problem = self._problem
        yield ProblemDescription(
            self._library.NAME,
            self._library.get_version(),
            problem.device,
            self._library.measure_memory(problem.device),
            problem.operands,
            len(problem.input_names),
            problem.integers,
            problem.state_notes,
        )

    def check_example(self) -> Iterator[None]:
        """Raise ValueError if the reference raises for the example inputs."""
        problem = self._problem
        if not (self._is_large(self._example_shapes) and self._supports_abstract_calls):
            reference = problem.bind_reference(self._example_shapes)
            try:
                examples = map(problem.load_example, range(len(problem.operands)))
                outputs, _ = self._library.run_forward(
                    reference, list(map(self._library.copy_array, examples))
                )
            except Exception as error:
                raise ValueError(
                    f"the reference fails on the example inputs: {describe_exception(error)}"
                ) from None
            if not outputs and not any(operand.is_mutable for operand in problem.operands):
                raise ValueError(
                    "the reference returns no array; if it works in place, pass `mutates`"
                )
        yield None

    @cached_property
    def _example_shapes(self) -> list[Shape]:
        integers = [(value,) for value in self._problem.integers.values()]
        return [*(operand.shape for operand in self._problem.operands), *integers]

    def _is_large(self, shapes: Sequence[Shape]) -> bool:
        size = sum(map(prod, shapes[: len(self._problem.input_names)]))
        return size > _MAX_CONCRETE_PROBE_SIZE or self._library.NAME == "jax"

    @cached_property
    def _supports_abstract_calls(self) -> bool:
        return self._try_reference(self._example_shapes, is_abstract=True)

    def _try_reference(self, shapes: Sequence[Shape], *, is_abstract: bool) -> bool:
        problem, count = self._problem, len(self._problem.operands)
        reference = problem.bind_reference(shapes)
        specs = [(shapes[i], problem.operands[i].dtype, problem.devices[i]) for i in range(count)]
        try:
            if is_abstract:
                self._library.call_abstractly(reference, specs)
            else:
                arrays = [self._make_probe_array(index, specs[index]) for index in range(count)]
                self._library.run_forward(reference, arrays)
        except Exception:
            return False
        return True

    def _make_probe_array(self, index: int, spec: tuple[Shape, str, str]) -> Any:
        operand = self._problem.operands[index]
        if operand.is_state:
            example = self._problem.examples[index]
            return self._library.copy_array(example) if operand.is_mutable else example
        # Index 0 is valid along any axis.
        is_integer = operand.domain.kind == "integer"
        recipe = Recipe(scale=0.0) if is_integer else Recipe("uniform", offset=0.5, scale=0.25)
        return self._library.make_array(*spec, 0, **asdict(recipe))

    def probe_shapes(self, shapes: Sequence[Shape]) -> Iterator[bool]:
        is_large = self._is_large(self._example_shapes) or self._is_large(shapes)
        yield self._try_reference(shapes, is_abstract=is_large and self._supports_abstract_calls)

    def _trace_forward(self, call: KernelCall) -> Program | None:
        inputs = tuple(operand.copy_original() for operand in build_operands(self._problem, call))
        with suppress(ReferenceRaisedError):
            return trace_reference(ReferenceCall(self._problem.bind_reference(call.shapes), inputs))
        return None

    def trace_reference(self, call: KernelCall) -> Iterator[None]:
        """Raise if the reference is random or cannot be traced, whatever the kernel does."""
        self._trace_forward(call)
        yield None

    def probe_halving(self, call: KernelCall, extent: int) -> Iterator[bool]:
        """Reply whether the reference slices a last axis of the odd `extent` into two halves."""
        if not (program := self._trace_forward(call)):
            yield False
            return
        widths: set[Shape] = set()
        for node in program.nodes:
            sources = [program.values[value].shape[-1:] for value in node.operands]
            if node.rule.kind is Kind.EXACT and sources == [(extent,)]:
                widths |= {program.values[value].shape[-1:] for value in node.results}
        yield {(extent // 2,), (extent // 2 + 1,)} <= widths

    def run_call(
        self, call: KernelCall, provisional_kinds: Collection[str] = ()
    ) -> Iterator[Phase | CallResult]:
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        try:
            result = yield from self._check_call(call, provisional_kinds)
        except RejectedCallError as error:
            result = CallResult(str(error))
        except ReferenceRaisedError as error:
            result = CallResult(describe_exception(error.__cause__ or error))
        # CPU time is less affected by other load. With several threads, it exceeds wall time.
        seconds = min(time.perf_counter() - wall_start, time.process_time() - cpu_start)
        yield replace(result, seconds=seconds)

    def _check_call(
        self, call: KernelCall, provisional_kinds: Collection[str]
    ) -> Generator[Phase, None, CallResult]:
        operands = build_operands(self._problem, call)
        behavior = observe_reference(self._problem, call, operands)
        invocation = KernelInvocation(self._problem, call, operands, behavior)
        yield Phase.KERNEL
        try:
            with self._library.poison_allocations():
                yield from invocation.run_sequence()
        except Exception as error:
            message = f"raised {describe_exception(error)}"
            return CallResult(violations=[Violation("raised", type(error).__name__, message)])
        yield Phase.REFERENCE
        if not invocation.is_comparable:
            return CallResult(violations=invocation.violations)
        return self._comparator.compare_results(call, invocation, provisional_kinds)

    def confirm_call(self, call: KernelCall) -> Iterator[list[str]]:
        """Reply with notes on whether the exact oracle confirms the expected values of `call`."""
        if self._library.NAME != "torch" or self._is_large(call.shapes):
            yield []
            return
        problem, operands = self._problem, build_operands(self._problem, call)
        behavior = observe_reference(problem, call, operands)
        cotangents = build_cotangents(problem, call, behavior.output_specs)
        inputs = [operand.copy_original() for operand in operands]
        reference_call = ReferenceCall(
            problem.bind_reference(call.shapes),
            tuple(inputs),
            [inputs[index] for index in call.differentiated],
            [cotangent and cotangent.copy_original() for cotangent in cotangents],
            [inputs[index] for index in behavior.written],
        )
        notes = []
        with suppress(ReferenceRaisedError):
            notes = confirm_expected_values(trace_reference(reference_call))
        yield notes

    def describe_call(self, call: KernelCall) -> Iterator[CallDetails]:
        """Describe the inputs of `call`, without calling the kernel."""
        problem, operands = self._problem, build_operands(self._problem, call)
        behavior = observe_reference(problem, call, operands)
        cotangents = build_cotangents(problem, call, behavior.output_specs)
        yield CallDetails(
            [
                operand.build_record(is_example=recipe == EXAMPLE)
                for operand, recipe in zip(operands, call.recipes, strict=True)
            ],
            [cotangent.build_record() if cotangent else None for cotangent in cotangents],
            behavior.mutable,
            behavior.output_paths,
            problem.kernel_state_names,
            *problem.format_arguments(call.shapes),
            problem.mode,
            problem.variable_indices if problem.mode else (),
        )


_session: Session | None = None


def start_session(source: ProblemSource, stack_path: str) -> Iterator[Any]:
    """Load the problem, and reply with the process ID or a ValueError."""
    global _session
    faulthandler.register(STACK_DUMP_SIGNAL, os.open(stack_path, os.O_WRONLY | os.O_APPEND))
    try:
        problem = source.load_problem()
        problem.library.configure_device(problem.device)
    except (ValueError, TypeError) as error:
        yield ValueError(str(error))
        return
    _session = Session(problem)
    yield os.getpid()


def serve_request(method: str, *arguments: Any) -> Iterator[Any]:
    try:
        yield from getattr(_session, method)(*arguments)
    except UnusableReferenceError as error:
        yield error
    except Exception as error:
        is_allocation = isinstance(error, MemoryError) or "allocate" in str(error)
        if is_allocation:
            yield MemoryError(describe_exception(error))
        elif method == "check_example":
            yield ValueError(str(error))
        else:
            yield RuntimeError(f"internal error in the worker process:\n{traceback.format_exc()}")
