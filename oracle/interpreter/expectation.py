"""What one call of a program must return, and must leave in its inputs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from opconform.oracle.errors import Unspecified
from opconform.oracle.interpreter.backpropagation import compute_program_gradients, make_cotangent
from opconform.oracle.interpreter.bounded_array import BoundedArray
from opconform.oracle.interpreter.execution import Interpreter, Target
from opconform.oracle.interpreter.memory import Sharing
from opconform.oracle.interpreter.program import Inputs, Program
from opconform.oracle.tensors.array import Array


@dataclass(frozen=True)
class CallExpectation:
    results: Sequence[BoundedArray]
    """The outputs or the gradients, and then the final contents of the inputs."""
    is_computed: Sequence[bool]
    """For each result, False if it is an input that the program does not write to."""
    sharing: dict[tuple[int, int], Sharing]
    """By a pair of indices into `results`. A gradient may share memory with anything."""
    cotangents: Sequence[Array] = ()
    op_dtypes: Collection[tuple[str, str]] = ()
    """Each op that the program calls, with the name of the dtype of its first array."""

    @property
    def is_vacuous(self) -> bool:
        """Whether the computed results have elements, but only zeros and NaNs."""
        pairs = zip(self.results, self.is_computed, strict=True)
        computed = [result for result, is_computed in pairs if is_computed]
        has_elements = any(result.flat.size for result in computed)
        return not computed or (
            has_elements
            and not any((abs(x.flat.astype(float)) > x.tolerances).any() for x in computed)
        )


def run_program(target: Target, program: Program, inputs: Inputs) -> Interpreter:
    """Return the state after one call of `program`. Raises one of `REJECTIONS`."""
    interpreter = Interpreter(target, inputs)
    with np.errstate(all="ignore"):
        for statement in program.statements:
            interpreter.execute(statement)
    return interpreter


def build_expectation(interpreter: Interpreter, program: Program) -> CallExpectation:
    """Return the expectation for the call that `interpreter` has executed."""
    inputs = [interpreter.views[variable] for variable in program.inputs]
    outputs = [interpreter.get_view(variable) for variable in program.outputs]
    is_written = [view.storage.is_written for view in inputs]
    op_dtypes = {
        (statement.op, [*operands.values(), *results][0].dtype.name)
        for statement, operands, results in interpreter.history
    }
    if program.differentiable:
        with np.errstate(all="ignore"):
            gradients = compute_program_gradients(interpreter, program)
        return CallExpectation(
            [*gradients, *(view.read() for view in inputs)],
            [True] * len(gradients) + is_written,
            {},
            [make_cotangent(view.read()) for view in outputs],
            op_dtypes,
        )
    views = [*outputs, *inputs]
    results = [view.read() for view in views]
    if not all(np.isfinite(result.tolerances).all() for result in results):
        raise Unspecified("a result of the program is unspecified")
    sharing = {
        (first, second): views[first].get_sharing(views[second])
        for first, second in combinations(range(len(views)), 2)
    }
    return CallExpectation(results, [True] * len(outputs) + is_written, sharing, (), op_dtypes)


def compute_expectations(target: Target, program: Program) -> list[CallExpectation]:
    """Return the expectation of each call of `program`. Raises one of `REJECTIONS`."""
    return [
        build_expectation(run_program(target, program, inputs), program) for inputs in program.calls
    ]
