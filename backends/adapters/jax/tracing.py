"""Converts the jaxpr of a JAX reference to a program, with its control flow unrolled."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from opconform.backends.adapters.jax.error_rules import build_function, get_rule
from opconform.backends.adapters.reference_call import ReferenceCall
from opconform.oracle.programs import rules
from opconform.oracle.programs.errors import (
    RandomReferenceError,
    ReferenceRaisedError,
    UntraceableReferenceError,
)
from opconform.oracle.programs.evaluate import evaluate_node
from opconform.oracle.programs.graph import Output, Program, Rule, Value
from opconform.oracle.programs.numpy_library import LIBRARY
from opconform.oracle.programs.results import Role
from opconform.oracle.programs.trees import flatten_tree, map_tree

_CALLS = ("jit", "pjit", "closed_call", "core_call", "remat2", "checkpoint")
_CONCRETIZATION_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def trace_call(call: ReferenceCall) -> Program:
    if call.mutated:
        raise ValueError("JAX arrays are immutable, so a JAX reference has no mutated inputs")
    arrays = {id(array): array for array in call.list_arrays(LIBRARY)}
    if not all(id(array) in arrays for array in call.differentiable):
        raise ValueError("each array in differentiable must be one of the inputs")
    leaves: list[Any] = []

    def run_with_gradients(*tracers: Any) -> list[Any]:
        def run_forward(*variables: Any) -> tuple[list[Any], list[Any]]:
            arguments = dict(zip(arrays, tracers, strict=True))
            arguments.update(zip(map(id, call.differentiable), variables, strict=True))
            leaves[:] = flatten_tree(
                call.run(map_tree(lambda x: arguments.get(id(x), x), call.inputs))
            )
            roots = [output for output, _ in call.pair_cotangents(leaves)] if variables else []
            return roots, [leaf for leaf in leaves if LIBRARY.get_dtype(leaf)]

        if not call.differentiable:
            return run_forward()[1]
        variables = [tracers[list(arrays).index(id(array))] for array in call.differentiable]
        _, pullback, outputs = jax.vjp(run_forward, *variables, has_aux=True)
        with call.convert_exceptions():
            return [*outputs, *pullback([g for g in call.cotangents if g is not None])]

    try:
        jaxpr = jax.make_jaxpr(run_with_gradients)(*arrays.values())
    except ReferenceRaisedError as error:
        if isinstance(error.__cause__, _CONCRETIZATION_ERRORS):
            reason = "Python code needs the value of an array, which jax.jit would reject too"
            raise UntraceableReferenceError(type(error.__cause__).__name__, reason) from error
        raise
    devices = [d for x in arrays.values() if isinstance(x, jax.Array) for d in x.devices()]
    program = Program(LIBRARY, tensor_cores=any(device.platform != "cpu" for device in devices))
    interpreter = _Interpreter(program)
    program.inputs = [
        interpreter.add_constant(np.asarray(array, variable.aval.dtype))
        for array, variable in zip(arrays.values(), jaxpr.jaxpr.invars, strict=True)
    ]
    program.differentiable = [
        program.inputs[list(arrays).index(id(x))] for x in call.differentiable
    ]
    with np.errstate(all="ignore"):
        values = iter(interpreter.interpret_jaxpr(jaxpr, program.inputs))
    groups: dict[Role, Sequence[Any]] = {"output": leaves, "gradient": call.differentiable}
    for role, results in groups.items():
        for index, result in enumerate(results):
            value = next(values) if LIBRARY.get_dtype(result) else None
            native = result if value is None else interpreter.natives[value]
            program.outputs.append(Output(role, index, value, native))
    return program


class _Interpreter:
    """Computes each value in its own dtype too, for control flow and to find overflows."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.natives: dict[int, Any] = {}

    def add_constant(self, array: Any) -> int:
        value = self.program.add_constant(array)
        self.natives[value] = array
        return value

    def interpret_jaxpr(self, closed_jaxpr: Any, arguments: Sequence[int]) -> list[int]:
        """Add the nodes of `closed_jaxpr` to the program, and return the values of its outputs."""
        jaxpr = getattr(closed_jaxpr, "jaxpr", closed_jaxpr)
        constants = getattr(closed_jaxpr, "consts", ())
        environment = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, constant in zip(jaxpr.constvars, constants, strict=True):
            environment[variable] = self._add_literal(constant, variable.aval)

        def read_atom(atom: Any) -> int:
            is_literal = isinstance(atom, Literal)
            return self._add_literal(atom.val, atom.aval) if is_literal else environment[atom]

        for equation in jaxpr.eqns:
            results = self._interpret_equation(
                equation, [read_atom(atom) for atom in equation.invars]
            )
            environment.update(zip(equation.outvars, results, strict=True))
        return [read_atom(atom) for atom in jaxpr.outvars]

    def _add_literal(self, literal: Any, aval: Any) -> int:
        if jax.numpy.issubdtype(aval.dtype, jax.dtypes.prng_key):
            raise RandomReferenceError("jax.random.key")
        array = np.asarray(literal).astype(aval.dtype)
        value = self.add_constant(array)
        description = self.program.values[value]
        if description.floating and array.size == 1 and array.itemsize < 4 and array * 8 % 1:
            # JAX has rounded a Python number to 16 bits, and a kernel need not.
            return self._add_node("literal", rules.ROUNDING, np.asarray, [value], [description])[0]
        return value

    def _add_node(
        self,
        op: str,
        rule: Rule,
        function: Callable[..., Any],
        operands: Sequence[int],
        results: Sequence[Value],
    ) -> Sequence[int]:
        values = self.program.add_node(op, rule, function, operands, results)
        arrays = [LIBRARY.import_array(self.natives[operand]) for operand in operands]
        computed = evaluate_node(self.program, self.program.nodes[-1], arrays)
        for value, result, array in zip(values, results, computed, strict=True):
            self.natives[value] = np.asarray(array).astype(result.dtype, copy=False)
        return values

    def _interpret_equation(self, equation: Any, operands: list[int]) -> Sequence[int]:
        name, parameters = equation.primitive.name, equation.params
        if name.startswith(("random_", "rng_", "threefry")):
            raise RandomReferenceError(name)
        if name in _CALLS or name.startswith(("custom_jvp_call", "custom_vjp_call")):
            return self.interpret_jaxpr(
                parameters.get("jaxpr") or parameters["call_jaxpr"], operands
            )
        if name == "cond":
            branch = parameters["branches"][int(self.natives[operands[0]])]
            return self.interpret_jaxpr(branch, operands[1:])
        if name == "while":
            return self._interpret_while(parameters, operands)
        results = [Value(v.aval.shape, v.aval.dtype.name) for v in equation.outvars]
        if name == "scan":
            return self._interpret_scan(parameters, operands, results)
        if not results:
            return []
        if name in ("empty", "empty2"):
            return [self.add_constant(np.zeros(results[0].shape, results[0].dtype))]
        function = build_function(equation.primitive, parameters, results[0])
        if name == "iota" and results[0].floating:
            exact = self.add_constant(function())
            return self._add_node(name, rules.CAST, np.asarray, [exact], results)
        descriptions = [self.program.values[operand] for operand in operands]
        rule = get_rule(name, parameters, descriptions, results[0], self.program.tensor_cores)
        if rule is None:
            raise UntraceableReferenceError(name)
        return self._add_node(name, rule, function, operands, results)

    def _interpret_while(self, parameters: Any, operands: list[int]) -> list[int]:
        middle = parameters["cond_nconsts"]
        end = middle + parameters["body_nconsts"]
        carry = operands[end:]
        while self.natives[
            self.interpret_jaxpr(parameters["cond_jaxpr"], operands[:middle] + carry)[0]
        ]:
            carry = self.interpret_jaxpr(parameters["body_jaxpr"], operands[middle:end] + carry)
        return carry

    def _interpret_scan(
        self, parameters: Any, operands: list[int], results: Sequence[Value]
    ) -> list[int]:
        start, carry_count = parameters["num_consts"], parameters["num_carry"]
        carry, sequences = operands[start : start + carry_count], operands[start + carry_count :]
        order = -1 if parameters["reverse"] else 1
        steps = []
        for index in range(parameters["length"])[::order]:
            slices: list[int] = []
            for sequence in sequences:
                stacked = self.program.values[sequence]
                result, select = Value(stacked.shape[1:], stacked.dtype), operator.itemgetter(index)
                slices += self._add_node("scan", rules.EXACT, select, [sequence], [result])
            outputs = self.interpret_jaxpr(parameters["jaxpr"], operands[:start] + carry + slices)
            carry = outputs[:carry_count]
            steps.append(outputs[carry_count:])
        for index, result in enumerate(results[carry_count:]):
            rows = [step[index] for step in steps[::order]]
            carry += self._add_node(
                "scan", rules.EXACT, partial(_stack_rows, result), rows, [result]
            )
        return carry


def _stack_rows(result: Value, *rows: Any) -> Any:
    return np.stack(rows) if rows else LIBRARY.import_array(np.zeros(result.shape, result.dtype))
