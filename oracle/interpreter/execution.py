"""`Interpreter`: executes statements in the oracle, and rejects those without a unique effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dialects.views import VIEW_RULES, ViewRules
from opconform.oracle.dtypes import DTypes, bool_, int64
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Arguments, Call
from opconform.oracle.evaluation.plan import Plan
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.interpreter.bounded_array import BoundedArray
from opconform.oracle.interpreter.memory import Sharing, View
from opconform.oracle.interpreter.program import Inputs, Statement, Variable
from opconform.oracle.interpreter.propagation import (
    Operands,
    evaluate_plan,
    make_plan,
    widen_to_extremes,
)
from opconform.oracle.registry import Aliasing, ArgumentKind, FormulaResult
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits
from opconform.oracle.workload import estimate_workload

REJECTIONS = (Invalid, Unspecified)
"""The exceptions for a program that must raise, or whose results are not unique."""

MAX_ELEMENTS = 20_000
MAX_OPERATIONS = 40_000
"""The limits for one statement."""
_MAX_RESULTS = 6


@dataclass(frozen=True, eq=False)
class Target:
    """The library that programs are written for."""

    dialect: str
    signatures: Mapping[str, Signature]
    """By op name. Each is restricted to the dtypes that the library has for the op."""
    dtypes: DTypes
    traits: Traits
    allows_writes: bool = True

    def __repr__(self) -> str:
        return f"<{self.dialect} target with {len(self.signatures)} ops>"

    @cached_property
    def view_rules(self) -> ViewRules:
        return VIEW_RULES.get(self.dialect, ViewRules()) if self.allows_writes else ViewRules()


def name_operands(args: Arguments) -> dict[str, Variable]:
    """Return the variables in `args` by the names that `Call` gives to arrays."""
    variables: dict[str, Variable] = {}

    def visit(name: str, value: Any) -> None:
        if isinstance(value, Variable):
            variables[name] = value
        elif isinstance(value, tuple):
            for index, item in enumerate(value):
                visit(f"{name}[{index}]", item)

    for name, value in args.items():
        visit(name, value)
    return variables


def bind_operands(statement: Statement, arrays: Mapping[str, Array]) -> Call:
    """Return the call of `statement` on `arrays`, which has the keys of `name_operands`."""

    def bind(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(bind(f"{name}[{index}]", item) for index, item in enumerate(value))
        return arrays[name] if isinstance(value, Variable) else value

    return Call(statement.op, {name: bind(name, value) for name, value in statement.args.items()})


class Interpreter:
    """The state of one call of a program. Use it under `np.errstate(all="ignore")`."""

    def __init__(self, target: Target, inputs: Inputs) -> None:
        self.target = target
        self.views: dict[Variable, View] = {}
        """The variables so far, except the results that are not determined."""
        self.history: list[tuple[Statement, Operands, Sequence[BoundedArray]]] = []
        """Each executed statement, with its operands and results at that time."""
        self._indices = count()
        for variable, array in inputs.items():
            self.add_input(array, variable)

    def add_input(self, array: Array, variable: Variable | None = None) -> Variable:
        variable = variable or Variable(next(self._indices))
        self.views[variable] = View.allocate(BoundedArray.from_array(array), is_input=True)
        return variable

    def get_view(self, variable: Variable) -> View:
        if variable not in self.views:
            raise Unspecified(f"variable {variable.index} has no determined value")
        return self.views[variable]

    def make_plan(self, statement: Statement, operands: Operands) -> tuple[Call, Plan]:
        call = bind_operands(statement, {name: x.to_operand() for name, x in operands.items()})
        return call, make_plan(self.target.signatures[statement.op], call, self.target.traits)

    def execute(self, statement: Statement) -> Statement:
        """Execute `statement`, and return it with new variables as results if it had none.

        Raises one of `REJECTIONS`, and then changes nothing.
        """
        signature = self.target.signatures[statement.op]
        views = {name: self.get_view(v) for name, v in name_operands(statement.args).items()}
        if statement.target or signature.op.mutates_operand:
            self._check_write(statement, signature)
        operands = {name: view.read() for name, view in views.items()}
        call, plan = self.make_plan(statement, operands)
        index_arrays = dict(call.iter_arrays(plan.op.find_arguments(ArgumentKind.INDEX))).values()
        if not self.target.traits.boolean_indexing and any(x.dtype is bool_ for x in index_arrays):
            raise Unspecified(f"{statement.op} has a boolean index, and boolean_indexing is False")
        workload = estimate_workload(signature, call)
        if workload.element_count > MAX_ELEMENTS or workload.operation_count > MAX_OPERATIONS:
            raise Unspecified(f"{statement.op} is too costly for a program: {workload}")
        result = None
        if self._is_view_op(statement, views):
            result_views = self._create_views(statement, plan, *views.values())
            outputs = [view.read() for view in result_views]
        else:
            result, outputs = self._compute_outputs(statement, plan, views, operands)
            result_views = [View.allocate(output) for output in outputs]
        self._check_outputs(statement, outputs)

        if statement.target:
            self.views[statement.target].write(outputs[0])
        else:
            if result:
                result_views = self._apply_aliasing(plan, result, views, result_views)
            is_tuple = plan.op.fields is not None or signature.function == "builtins.tuple"
            statement = replace(
                statement,
                results=statement.results or tuple(Variable(next(self._indices)) for _ in outputs),
                returns_tuple=len(outputs) > 1 or is_tuple,
            )
            for variable, view, output in zip(
                statement.results, result_views, outputs, strict=True
            ):
                if output.is_determined:
                    self.views[variable] = view
        self.history.append((statement, operands, outputs))
        return statement

    def _check_write(self, statement: Statement, signature: Signature) -> None:
        if not statement.target or statement.args.get(signature.op.operands[0]) != statement.target:
            raise Unspecified(f"the destination of {statement.op} must be its first operand")
        has_inplace_form = signature.inplace or signature.op.mutates_operand
        destination = self.get_view(statement.target)
        if not (self.target.allows_writes and has_inplace_form and destination.is_writable):
            raise Unspecified(f"{statement.op} cannot write to variable {statement.target.index}")
        is_elementwise = signature.op.family is ELEMENTWISE
        if is_elementwise and self.target.view_rules.allows_overlap:
            return
        other_operands = statement.operands
        other_operands.remove(statement.target)
        for operand in other_operands:
            view = self.views[operand]
            # torch takes two empty views of one storage to overlap.
            is_empty_alias = view.storage is destination.storage and not destination.offsets.size
            overlaps = is_empty_alias or destination.get_sharing(view) is not Sharing.NEVER
            if overlaps and not (is_elementwise and operand == statement.target):
                raise Unspecified(f"an operand of {statement.op} overlaps its destination")

    def _check_outputs(self, statement: Statement, outputs: Sequence[BoundedArray]) -> None:
        expected_count = 1 if statement.target else len(statement.results) or len(outputs)
        if not 0 < len(outputs) == expected_count <= _MAX_RESULTS:
            raise Unspecified(f"{statement.op} has {len(outputs)} results")
        max_rank = self.target.traits.max_rank or np.inf
        for output in outputs:
            if output.dtype not in self.target.dtypes or len(output.shape) > max_rank:
                raise Unspecified(
                    f"the library has no {output.dtype} array of shape {output.shape}"
                )
        if not any(output.is_determined for output in outputs):
            raise Unspecified(f"the result of {statement.op} is unspecified or ill-conditioned")

    def _is_view_op(self, statement: Statement, views: Mapping[str, View]) -> bool:
        rules = self.target.view_rules
        if statement.op in rules.contiguous_view_ops and not statement.args.get("copy"):
            return all(view.is_contiguous for view in views.values())
        return statement.op in rules.view_ops and len(views) == 1

    def _create_views(self, statement: Statement, plan: Plan, base: View) -> list[View]:
        """Apply the op's formula to the offsets of `base`, which gives those of each result."""
        offsets = Array(int64, base.shape, base.offsets.astype(np.int64))
        arguments = {**plan.args, plan.op.operands[0]: offsets}
        plan = replace(plan, args=arguments, working=int64, results=(int64,))
        rules, views = self.target.view_rules, []
        is_read_only = base.is_read_only or statement.op in rules.read_only_ops
        for output in evaluate_plan(plan, inplace=False)[1]:
            view = View(base.storage, output.shape, output.flat.astype(np.intp), is_read_only)
            # A view of a scalar is a view of a temporary array.
            if rules.returns_scalars and not (view.shape and base.shape):
                view = View.allocate(view.read())
                view.storage.add_possible_alias(base.storage)
            views.append(view)
        return views

    def _compute_outputs(
        self, statement: Statement, plan: Plan, views: Mapping[str, View], operands: Operands
    ) -> tuple[FormulaResult, list[BoundedArray]]:
        inplace = bool(statement.target) and not plan.op.mutates_operand

        def evaluate(changed_operands: Operands) -> list[BoundedArray]:
            return evaluate_plan(self.make_plan(statement, changed_operands)[1], inplace=inplace)[1]

        computed = [
            name for name, v in views.items() if v.storage.is_written or not v.storage.is_input
        ]
        result, outputs = evaluate_plan(plan, inplace=inplace)
        if result.aliasing is Aliasing.MUST and not all(map(self._can_view, views.values())):
            raise Unspecified(f"{statement.op} may raise for a strided operand or a scalar")
        return result, widen_to_extremes(plan, operands, outputs, evaluate, computed)

    def _can_view(self, view: View) -> bool:
        """Return whether an op that must not copy `view` is certain to succeed."""
        may_be_scalar = not (view.shape or view.storage.is_input)
        return view.is_contiguous and not (may_be_scalar and self.target.view_rules.returns_scalars)

    def _apply_aliasing(
        self, plan: Plan, result: FormulaResult, operands: Mapping[str, View], results: list[View]
    ) -> list[View]:
        """Record that `results` may be views of `operands`, if the dialect allows that."""
        signature = plan.signature
        may_return_input = signature.dialect.lazy_copies and plan.args.get("along") == ()
        may_alias = signature.rule.may_alias or may_return_input
        aliasing = result.aliasing or (Aliasing.MAY if may_alias else Aliasing.NEVER)
        if aliasing is not Aliasing.NEVER:
            for view in results:
                for operand in operands.values():
                    view.storage.add_possible_alias(operand.storage)
        rules = self.target.view_rules
        # An empty result needs no copy, so it may inherit the read-only flag of an operand.
        is_read_only = plan.op.name in rules.read_only_ops or (
            any(not view.offsets.size for view in results)
            and not all(operand.is_writable for operand in operands.values())
        )
        return [
            replace(view, is_read_only=is_read_only or (rules.returns_scalars and not view.shape))
            for view in results
        ]
