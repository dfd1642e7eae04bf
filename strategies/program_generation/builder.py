"""`ProgramBuilder`: appends statements that the ops' own strategies draw and the oracle accepts."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.call import Call
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.interpreter.execution import REJECTIONS, Interpreter, Target
from opconform.oracle.interpreter.program import Statement, Variable
from opconform.oracle.ops.manipulation import broadcasts_to
from opconform.oracle.registry import Op
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.case_generation import draw_cases
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.generation.context import DrawContext
from opconform.strategies.program_generation.inputs import (
    MAX_RANK,
    draw_dtype,
    draw_elements,
    draw_input_shape,
)
from opconform.strategies.program_generation.op_selection import WRITE_ROLES, Role, group_ops
from opconform.strategies.scenarios import Scenario

_MAX_CALL_DRAWS = _MAX_PRODUCER_DRAWS = 4


@dataclass(frozen=True)
class _StatementContext(DrawContext):
    """Makes an op's strategy draw its call around an operand of `shape`."""

    shape: Shape = ()
    smooth: bool = False
    data_arrays: list[Array] = field(default_factory=list)
    """The arrays whose elements the strategy does not depend on, unlike those of indices."""

    def draw_shape(self, max_extent: int = 0, max_rank: int = 0) -> Shape:
        return self.shape

    def draw_array(
        self, shape: Shape, dtype: DType | None = None, *, along: Sequence[int] | None = None
    ) -> Array:
        domain = self.signature.op.domain
        array = draw_elements(self.source, dtype or self.dtype, shape, domain, smooth=self.smooth)
        self.data_arrays.append(array)
        return array


class ProgramBuilder:
    def __init__(self, target: Target, *, has_gradient: bool) -> None:
        self.target, self.has_gradient = target, has_gradient
        self.interpreter = Interpreter(target, {})
        self.inputs: dict[Variable, Array] = {}
        self.statements: list[Statement] = []

    def _get_dtype(self, variable: Variable) -> DType:
        return self.interpreter.views[variable].storage.contents.dtype

    def _get_shape(self, variable: Variable) -> Shape:
        return self.interpreter.views[variable].shape

    def _draw_anchor(self, source: ChoiceSource, role: Role) -> Variable | None:
        """Return the variable that the next statement is built around: most often a recent one."""
        views = self.interpreter.views
        candidates = [v for v, view in views.items() if role not in WRITE_ROLES or view.is_writable]
        if role in (*WRITE_ROLES, Role.VIEW) and source.draw_one_in(2):
            candidates = [v for v in candidates if views[v].storage.is_input] or candidates
        if self.has_gradient:
            candidates = [v for v in candidates if self._get_dtype(v).is_floating]
        if not candidates:
            return None
        recent = [
            variable
            for statement in self.statements[-1:]
            for variable in (statement.results or statement.operands)
            if variable in candidates
        ]
        return source.choose(recent if recent and source.draw_index(5) < 3 else candidates)

    def try_statement(
        self,
        source: ChoiceSource,
        role: Role,
        anchor: Variable | None = None,
        like: Array | None = None,
    ) -> Statement | None:
        """Append a statement in `role` that reads `anchor`, or return None if it is rejected.

        With `like`, its first result must have that shape and dtype.
        """
        anchor = anchor or self._draw_anchor(source, role)
        names = source.choose(group_ops(self.target)[role])
        signatures = [self.target.signatures[name] for name in names]
        dtype = anchor and self._get_dtype(anchor)
        signatures = [
            signature
            for signature in signatures
            if (not dtype or dtype in signature.accepts)
            and (not self.has_gradient or signature.has_gradient or source.draw_one_in(8))
        ]
        if not signatures:
            return None
        saved_views, saved_count = dict(self.interpreter.views), len(self.statements)
        with suppress(*REJECTIONS):
            statement = self._draw_statement(source, source.choose(signatures), role, anchor)
            self.statements.append(statement := self.interpreter.execute(statement))
            has_type = not like or statement.results[0] in self._find_variables(like)
            if has_type and (statement.target or self._has_usable_results(source)):
                return statement
        self.interpreter.views = saved_views
        del self.statements[saved_count:], self.interpreter.history[saved_count:]
        return None

    def _has_usable_results(self, source: ChoiceSource) -> bool:
        """Reject results that are mostly NaN, and most empty ones: they hide earlier faults."""
        _, operands, outputs = self.interpreter.history[-1]
        for output in outputs:
            if 2 * np.isnan(output.flat).sum() > output.flat.size or len(output.shape) > MAX_RANK:
                return False
        has_empty_operand = any(not operand.flat.size for operand in operands.values())
        has_elements = any(output.flat.size for output in outputs)
        return has_elements or has_empty_operand or source.draw_one_in(6)

    def _draw_call(
        self, source: ChoiceSource, signature: Signature, anchor: Variable | None
    ) -> tuple[Call, list[Array]]:
        """Return a call, and the arrays in it that any variable of their type may replace."""
        if anchor:
            dtype, shape = self._get_dtype(anchor), self._get_shape(anchor)
        else:
            dtypes = [d for d in signature.accepts if d.is_floating and d.bits >= 32]
            if not (self.has_gradient and dtypes):
                dtypes = list(signature.accepts)
            dtype = draw_dtype(source, dtypes)
            shape = draw_input_shape(source, is_small=self.has_gradient)
        context = _StatementContext(
            source,
            signature,
            Scenario.BASIC,
            dtype,
            Scenario.BASIC,
            shape=shape,
            smooth=self.has_gradient,
        )
        # A strategy assumes the shapes of its scenario, which an empty or 0-d one need not be.
        try:
            call = draw_cases(context)[0].call
        except (ArithmeticError, LookupError, ValueError) as error:
            raise Unspecified(f"{signature.op.name} has no call on shape {shape}") from error
        return call, [array for _, array in call.iter_arrays() if array in context.data_arrays]

    def _find_variables(self, array: Array) -> list[Variable]:
        return [
            variable
            for variable, view in self.interpreter.views.items()
            if view.shape == array.shape and view.storage.contents.dtype is array.dtype
        ]

    def _draw_statement(
        self, source: ChoiceSource, signature: Signature, role: Role, anchor: Variable | None
    ) -> Statement:
        # Of a few calls, take the one that needs the fewest new inputs.
        drawn: list[tuple[bool, int, int, Call, list[Array], list[Array]]] = []
        for _ in range(_MAX_CALL_DRAWS if anchor else 1):
            call, arrays = self._draw_call(source, signature, anchor)
            matches = [array for array in arrays if anchor in self._find_variables(array)]
            missing_count = sum(not self._find_variables(array) for array in arrays)
            drawn.append((not matches, missing_count, len(drawn), call, arrays, matches))
            if matches and (not missing_count or source.draw_one_in(3)):
                break
        *_, call, arrays, matches = min(drawn)
        # An op that builds an array from none, such as `arange`, still has the anchor's shape.
        if anchor and not matches and (arrays or role in WRITE_ROLES):
            raise Unspecified(f"no operand of {call.op} has the type of variable {anchor.index}")
        anchor_array = matches[0] if matches else None
        if matches and role not in WRITE_ROLES:
            anchor_array = source.choose(matches)

        def bind_array(name: str, array: Array) -> Any:
            if array is anchor_array:
                return anchor
            if array not in arrays:
                return self._add_input(array)
            return self._bind_data_array(source, signature.op, role, array, anchor)

        args = call.map_arrays(bind_array).args
        destination = args.get(signature.op.operands[0]) if role in WRITE_ROLES else None
        if role in WRITE_ROLES and not isinstance(destination, Variable):
            raise Unspecified(f"the first operand of {call.op} is not an array")
        return Statement(call.op, args, target=destination)

    def _try_producer(
        self, source: ChoiceSource, roles: Sequence[Role], operand: Variable, like: Array
    ) -> Variable | None:
        """Append a statement that computes an array of the type of `like` from `operand`."""
        roles = [role for role in roles if role in group_ops(self.target)]
        for _ in range(_MAX_PRODUCER_DRAWS if roles else 0):
            if producer := self.try_statement(source, source.choose(roles), operand, like):
                return producer.results[0]
        return None

    def _bind_data_array(
        self, source: ChoiceSource, op: Op, role: Role, array: Array, anchor: Variable | None
    ) -> Variable:
        """Return an earlier variable, a new input, or a function of either."""
        candidates = self._find_variables(array)
        if role in WRITE_ROLES and candidates and source.draw_one_in(2):
            # A write of rearranged elements, most of all its own, depends on the order of accesses.
            operand = anchor if anchor in candidates and source.draw_index(3) else None
            roles = (Role.MOVEMENT, Role.MOVEMENT, Role.VIEW, Role.ELEMENTWISE)
            if result := self._try_producer(
                source, roles, operand or source.choose(candidates), array
            ):
                return result
        if anchor and op.family is ELEMENTWISE and source.draw_one_in(3):
            shape = self._get_shape(anchor)
            views = self.interpreter.views
            candidates = [v for v, view in views.items() if broadcasts_to(view.shape, shape)]
        others = [variable for variable in candidates if variable != anchor]
        if anchor and (others or (candidates and source.draw_one_in(3))) and source.draw_index(5):
            return source.choose(others if others and source.draw_index(6) else candidates)
        variable = self._add_input(array)
        if op.family is not ELEMENTWISE and source.draw_one_in(3):
            return self._try_producer(source, [Role.ELEMENTWISE], variable, array) or variable
        return variable

    def _add_input(self, array: Array) -> Variable:
        if array.dtype not in self.target.dtypes:
            raise Unspecified(f"programs for this library have no {array.dtype}")
        variable = self.interpreter.add_input(array)
        self.inputs[variable] = array
        return variable

    def move_views_to_setup(self, source: ChoiceSource) -> None:
        """Let the caller make some views of inputs, so that arguments are strided or aliased."""
        available, rules = set(self.inputs), self.target.view_rules
        for index, statement in enumerate(self.statements):
            views = map(self.interpreter.views.get, statement.results)
            is_view = statement.op in rules.view_ops and all(
                v and v.storage.is_input for v in views
            )
            if is_view and available.issuperset(statement.operands) and source.draw_index(3):
                self.statements[index] = replace(statement, in_setup=True)
                available.update(statement.results)
        self.statements.sort(key=lambda statement: not statement.in_setup)
