"""A run whose backend is one kernel of a user's."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from time import monotonic

import numpy as np

from opconform.backends.adapters.user_kernel import Kernel
from opconform.conformance.comparison.memory import AliasingViolation, MutationViolation
from opconform.conformance.execution.case_checker import CaseChecker, CaseFailure, CheckedCase
from opconform.conformance.execution.cell import CellOptions, CellReport
from opconform.conformance.execution.prepared_case import PreparedCase
from opconform.conformance.execution.support import OpSupport
from opconform.conformance.kernel_check.kernel_source import make_kernel_templates
from opconform.conformance.kernel_check.report import TIME_LIMIT_REASON
from opconform.conformance.session.run import Run, start_backend
from opconform.conformance.session.settings import Settings
from opconform.oracle.dialects.signature import Signature
from opconform.reports.results import Cell
from opconform.strategies.case import Case
from opconform.strategies.kernels.op_shapes import DeclaredShapes
from opconform.strategies.scenarios import Scenario

_HALF_INEXACT_FACTOR = 3
"""An error up to this multiple of a bound that rounds every step to 16 bits is inexact. The usual
factor of 16 would pass a bfloat16 result that is 12% to 50% off."""


@dataclass
class _KernelSupport(OpSupport):
    shapes: DeclaredShapes | None
    mutable_names: Collection[str]

    def _is_writable(self, case: Case, name: str) -> bool:
        """Whether the operand has an element of its own for each element of the result."""
        shapes = {operand: array.shape for operand, array in case.call.iter_arrays()}
        if name not in shapes or any(not axis.step for axis in case.get_layout(name).runs):
            return False
        with suppress(ValueError):  # the op does not broadcast
            return np.broadcast_shapes(*shapes.values()) == shapes[name]
        return True

    def admits_case(self, case: Case) -> bool:
        return (
            super().admits_case(case)
            and (self.shapes is None or self.shapes.admits_case(case))
            and not (self.mutable_names and case.passes_x1_twice)
            and all(self._is_writable(case, name) for name in self.mutable_names)
        )


class _KernelChecker(CaseChecker):
    support: _KernelSupport

    def _is_permitted(self, failure: CaseFailure) -> bool:
        violation = failure.violation
        if not isinstance(violation, MutationViolation | AliasingViolation):
            return False
        if violation.slot is None:  # two calls on one operand return that operand twice
            return bool(self.support.mutable_names)
        return failure.prepared.operand_layouts[violation.slot].name in self.support.mutable_names

    def check_cases(
        self,
        prepared_cases: Sequence[PreparedCase],
        while_waiting: Callable[[], None] | None = None,
    ) -> list[CheckedCase]:
        return [
            checked._replace(failures=[f for f in checked.failures if not self._is_permitted(f)])
            for checked in super().check_cases(prepared_cases, while_waiting)
        ]


class KernelRun(Run):
    def __init__(
        self,
        settings: Settings,
        kernel: Kernel,
        signature: Signature,
        shapes: DeclaredShapes | None = None,
        mutable_names: Collection[str] = (),
        time_limit: float | None = None,
    ) -> None:
        self._signature, self._shapes, self._mutable_names = signature, shapes, mutable_names
        super().__init__(settings, start_backend(settings, kernel))
        declaration = self.capabilities.declaration
        templates = make_kernel_templates(declaration.phrases, kernel)
        self.capabilities = self.capabilities._replace(
            declaration=replace(declaration, phrases=templates)
        )
        self._deadline = monotonic() + (time_limit or inf)
        self._pending_cell_count, self._check_count = len(self.cells), 0

    def get_signature(self, op: str) -> Signature:
        return self._signature if op == self._signature.op.name else super().get_signature(op)

    @property
    def half_inexact_factor(self) -> float | None:
        """The multiple of the bound up to which a 16-bit result is inexact, if not the default."""
        rounds_steps = self.capabilities.declaration.traits.rounds_steps_to_half
        return _HALF_INEXACT_FACTOR if rounds_steps else None

    def make_checker(self, op: str, scenario: Scenario | None = None) -> CaseChecker:
        signature = self.get_signature(op)
        checker = _KernelChecker(
            self.backend,
            self.capabilities,
            signature,
            self.settings.timeout,
            known_failures=self.known,
            scenario=scenario,
            half_inexact_factor=self.half_inexact_factor,
        )
        checker.support = _KernelSupport(
            self.capabilities, signature, self._shapes, self._mutable_names
        )
        return checker

    def make_cell_options(self) -> CellOptions:
        """Each cell gets an equal share of the remaining time."""
        now = monotonic()
        deadline = now + (self._deadline - now) / max(self._pending_cell_count, 1)
        adapt_calls = self._resize_calls if self._shapes else None
        return replace(super().make_cell_options(), adapt_calls=adapt_calls, deadline=deadline)

    def _resize_calls(
        self, scenario: Scenario, calls: list[list[Case]], seed: int
    ) -> list[list[Case]]:
        assert self._shapes
        # Further draws, which have larger seeds, would exceed the budget of the exact oracle.
        if seed != self.settings.seed:
            return []
        checker = self.make_checker(self._signature.op.name)
        resized = self._shapes.resize_calls(calls, scenario, seed)
        # A new rank or size may invalidate an argument, such as an axis or an index.
        return [
            cases for cases in resized if not checker.prepare_case(cases[0]).expectation.call_error
        ]

    def check_cell(self, op: str, scenario: Scenario) -> CellReport:
        if self._check_count and monotonic() > self._deadline:
            family = self._signature.op.family.name
            return CellReport(
                Cell(op, scenario.value, "untested", 0, family, reason=TIME_LIMIT_REASON)
            )
        report = super().check_cell(op, scenario)
        self._pending_cell_count -= 1
        self._check_count += report.cell.checks
        return report
