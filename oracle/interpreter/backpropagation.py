"""The gradients of a program, from the oracle's vector-Jacobian product of each statement."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.call import Gradient
from opconform.oracle.evaluation.gradients import compute_vjp
from opconform.oracle.interpreter.bounded_array import BoundedArray
from opconform.oracle.interpreter.execution import Interpreter, name_operands
from opconform.oracle.interpreter.program import Program, Statement, Variable
from opconform.oracle.interpreter.propagation import Operands, widen_to_extremes
from opconform.oracle.tensors.array import Array

_COTANGENT_VALUES = (1, -2, 3, 2, -1, 4, -3)


def make_cotangent(output: BoundedArray) -> Array:
    values = np.resize(_COTANGENT_VALUES, prod(output.shape))
    return Array(output.dtype, output.shape, values.astype(output.dtype.numpy))


def _sum_terms(like: BoundedArray, terms: Sequence[BoundedArray]) -> BoundedArray:
    """Return the sum of `terms` in any order, or zeros of the shape of `like`."""
    zeros = np.zeros(like.flat.size)
    rounding = max(len(terms) - 1, 0) * like.dtype.epsilon
    tolerances = sum((term.tolerances + rounding * abs(term.flat) for term in terms), zeros)
    return replace(like, flat=sum((term.flat for term in terms), zeros), tolerances=tolerances)


def _find_tracked_variables(interpreter: Interpreter, program: Program) -> set[Variable]:
    """Return the variables that have a gradient. Reject a program that has no backward pass."""
    tracked = set(program.differentiable)
    for statement, operands, outputs in interpreter.history:
        if statement.target or statement.in_setup:
            raise Unspecified("a program with a backward pass has no writes and no input views")
        floating = [x for x in (*operands.values(), *outputs) if x.dtype.is_floating]
        if not all(x.dtype.bits >= 32 and np.isfinite(x.flat).all() for x in floating):
            raise Unspecified("a backward pass needs finite values of at least 32 bits")
        if not tracked.isdisjoint(statement.operands):
            dtype = statement.args.get("dtype")
            is_cast = "dtype" in interpreter.target.signatures[statement.op].required
            if dtype and not (dtype.is_floating or is_cast):
                raise Unspecified(f"{statement.op} with dtype={dtype} has no gradient")
            pairs = zip(statement.results, outputs, strict=True)
            tracked.update(variable for variable, output in pairs if output.dtype.is_floating)
    if not tracked.issuperset(program.outputs):
        raise Unspecified("an output does not depend on a differentiable input")
    return tracked


def _compute_operand_gradients(
    interpreter: Interpreter,
    statement: Statement,
    operands: Operands,
    names: tuple[str, ...],
    cotangents: Sequence[BoundedArray],
) -> list[BoundedArray]:
    gradient = Gradient(names, given=tuple(cotangent.to_operand() for cotangent in cotangents))

    def evaluate(changed_operands: Operands) -> list[BoundedArray]:
        call, plan = interpreter.make_plan(statement, changed_operands)
        gradients = compute_vjp([plan], replace(call, gradient=gradient)).gradients
        return [*map(BoundedArray.from_acceptance, gradients)]

    call, plan = interpreter.make_plan(statement, operands)
    differentiable = plan.signature.get_differentiable_operands(call)
    if plan.op.gradient_variant or not set(names).issubset(differentiable):
        raise Unspecified(f"{statement.op} has no unique gradient for {', '.join(names)}")
    return widen_to_extremes(plan, operands, evaluate(operands), evaluate)


def compute_program_gradients(interpreter: Interpreter, program: Program) -> list[BoundedArray]:
    """Return the gradient of each differentiable input, after `interpreter` has run `program`."""
    tracked = _find_tracked_variables(interpreter, program)
    terms: dict[Variable, list[BoundedArray]] = {variable: [] for variable in tracked}
    for variable in program.outputs:
        cotangent = make_cotangent(interpreter.get_view(variable).read())
        terms[variable].append(BoundedArray.from_array(cotangent))
    for statement, operands, outputs in reversed(interpreter.history):
        if not any(terms.get(variable) for variable in statement.results):
            continue
        cotangents = [
            _sum_terms(output, terms[variable])
            for variable, output in zip(statement.results, outputs, strict=True)
            if output.dtype.is_floating
        ]
        variables = {n: v for n, v in name_operands(statement.args).items() if v in tracked}
        gradients = _compute_operand_gradients(
            interpreter, statement, operands, tuple(variables), cotangents
        )
        for variable, gradient in zip(variables.values(), gradients, strict=True):
            if not np.isfinite(gradient.tolerances).all():
                raise Unspecified(f"the gradient of {statement.op} is unspecified")
            terms[variable].append(gradient)
    gradients = [_sum_terms(interpreter.views[v].read(), terms[v]) for v in program.differentiable]
    if not all(gradient.is_determined for gradient in gradients):
        raise Unspecified("a gradient is at a kink, or is ill-conditioned")
    return gradients
