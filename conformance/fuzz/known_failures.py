"""Finds the known failure that describes a shrunk program."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import msgspec
import numpy as np

from opconform.backends.programs.compilers import get_eager_backend
from opconform.backends.programs.source import format_instruction
from opconform.conformance.fuzz.comparison import ProgramFailure
from opconform.conformance.fuzz.lowering import lower_program
from opconform.conformance.fuzz.patterns import get_op_label
from opconform.conformance.fuzz.runner import ProgramRunner, start_run
from opconform.conformance.known_failures.file import KnownFailure
from opconform.conformance.known_failures.program_variables import ProgramVariables
from opconform.conformance.session.run import Run
from opconform.oracle.evaluation.call import Gradient
from opconform.oracle.interpreter.execution import Interpreter, Target, bind_operands, name_operands
from opconform.oracle.interpreter.expectation import run_program
from opconform.oracle.interpreter.memory import View
from opconform.oracle.tensors.indexing import get_row_major_strides
from opconform.reports.results import PROGRAM_SCENARIO, FindingKind
from opconform.strategies.case import Case
from opconform.strategies.inputs.memory_layouts import AxisLayout, Layout
from opconform.strategies.scenarios import Scenario

_STATUS_KINDS = (FindingKind.RAISED, FindingKind.CRASH, FindingKind.HANG)


def describe_program(
    runner: ProgramRunner, failure: ProgramFailure, stage: str | None
) -> ProgramVariables:
    program, target = failure.case.program, runner.target
    inputs = program.calls[failure.call_index]
    interpreter, request = run_program(target, program, inputs), lower_program(target, failure.case)
    arrays = [
        x for _, operands, results in interpreter.history for x in (*operands.values(), *results)
    ]
    writes = [statement for statement in program.statements if statement.target]
    body = [statement for statement in program.statements if not statement.in_setup]
    arguments = {v for s in body for v in s.operands} - {v for s in body for v in s.results}
    instructions = [*request.setup.instructions, *request.body.instructions]
    return ProgramVariables(
        ops=[get_op_label(target, statement) for statement in program.statements],
        writes=[get_op_label(target, statement) for statement in writes],
        writes_input=any(interpreter.views[v].storage.is_written for v in program.inputs),
        aliased_inputs=len({interpreter.views[v].storage for v in arguments}) < len(arguments),
        dtypes=sorted({array.dtype.name for array in arrays}),
        shapes=[array.shape for array in inputs.values()],
        ndim=max(len(array.shape) for array in arrays),
        empty=any(not array.flat.size for array in arrays),
        has_nan=any(np.isnan(array.flat).any() for array in arrays),
        has_inf=any(np.isinf(array.flat).any() for array in arrays),
        gradient=bool(program.differentiable),
        resized=program.changes_shapes,
        stage=stage or "eager",
        source="; ".join(format_instruction(runner.templates, item) for item in instructions),
        message=failure.message,
    )


def _approximate_layout(view: View) -> Layout:
    """Return a layout with the axis order, signs and gaps of the strides of `view`."""
    shape, offsets = view.shape, view.offsets
    if not offsets.size:
        return Layout()
    pairs = zip(shape, get_row_major_strides(shape), strict=True)
    strides = [int(offsets[step] - offsets[0]) if extent > 1 else 1 for extent, step in pairs]
    order = sorted(range(len(shape)), key=lambda axis: (abs(strides[axis]), -axis))
    axis_layouts, size = [AxisLayout()] * len(shape), 1
    for depth, axis in enumerate(order):
        magnitude = abs(strides[axis])
        step = -(-magnitude // size) * (-1 if strides[axis] < 0 else 1)
        axis_layouts[axis] = AxisLayout(step, 0, max(abs(step) - 1, 0), -depth)
        size = max(size, magnitude * shape[axis])
    return Layout(tuple(axis_layouts))


def _iter_single_op_cases(interpreter: Interpreter, *, has_gradient: bool) -> Iterator[Case]:
    for statement, operands, _ in interpreter.history:
        signature = interpreter.target.signatures[statement.op]
        call = bind_operands(statement, {name: x.to_array() for name, x in operands.items()})
        call = replace(call, inplace=bool(statement.target) and not signature.op.mutates_operand)
        layouts = {
            name: _approximate_layout(view)
            for name, variable in name_operands(statement.args).items()
            if (np.diff((view := interpreter.views[variable]).offsets) != 1).any()
        }
        yield Case(call, layouts)
        if has_gradient and (inputs := signature.get_differentiable_operands(call)):
            yield Case(replace(call, gradient=Gradient(inputs, (1, -2, 3, 2, -1))), layouts)


def _match_single_op(run: Run, target: Target, failure: ProgramFailure) -> KnownFailure | None:
    """Return the entry of a statement that also fails by itself, as `opconform run` calls it."""
    program = failure.case.program
    interpreter = run_program(target, program, program.calls[failure.call_index])
    for case in _iter_single_op_cases(interpreter, has_gradient=bool(program.differentiable)):
        scenarios = {
            scenario
            for entry in run.known
            if case.call.op in entry.ops
            and (entry.kind == failure.kind or not {entry.kind, failure.kind} & {*_STATUS_KINDS})
            for scenario in entry.scenarios or [Scenario.BASIC]
        }
        for scenario in sorted(scenarios - {PROGRAM_SCENARIO}):
            failures = run.make_checker(case.call.op, Scenario(scenario)).check_case(case).failures
            if failures and all(item.known_failure for item in failures):
                return failures[0].known_failure
    return None


def _open_single_op_run(runner: ProgramRunner, stage: str) -> AbstractContextManager[Run]:
    """Return the run that repeats single statements. A compiled one may lack an eager fault."""
    settings = runner.run.settings
    backend = get_eager_backend(settings.backend)
    if stage != "eager" or backend == runner.run.backend.name:
        return nullcontext(runner.run)
    return start_run(msgspec.structs.replace(settings, backend=backend))


def find_known_failure(
    runner: ProgramRunner, failure: ProgramFailure, variables: ProgramVariables
) -> KnownFailure | None:
    ops = {*failure.case.program.ops, *variables.ops}
    for entry in runner.run.known:
        if (
            PROGRAM_SCENARIO in entry.scenarios
            and entry.kind == failure.kind
            and ops.intersection(entry.ops)
            and (not entry.dtypes or set(entry.dtypes).intersection(variables.dtypes))
            and entry.evaluate_condition(variables._asdict().__getitem__)
        ):
            return entry
    if not any(ops.intersection(entry.ops) for entry in runner.run.known):
        return None
    with np.errstate(all="ignore"), _open_single_op_run(runner, variables.stage) as run:
        return _match_single_op(run, runner.target, failure)
