"""Which dtypes, calls and scenarios of an op a backend supports."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from opconform.backends.worker.protocol import BackendCapabilities
from opconform.conformance.execution.kernel_limits import is_within_limits
from opconform.oracle.dialects.array_api.rules import ARRAY_API
from opconform.oracle.dialects.signature import Signature, restrict_dtypes
from opconform.oracle.dtypes import DType, DTypes, complex64
from opconform.oracle.evaluation.call import Call, iter_leaves
from opconform.reports.results import Status
from opconform.strategies.case import Case
from opconform.strategies.generation.case_generation import is_scenario_applicable
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario


@dataclass
class OpSupport:
    """A backend's capabilities, applied to one op."""

    capabilities: BackendCapabilities
    signature: Signature

    @cached_property
    def dtypes(self) -> DTypes:
        """The dtypes for which the backend implements the op, or is required to."""
        declaration, op = self.capabilities.declaration, self.signature.op
        if op.required_trait and not getattr(declaration.traits, op.required_trait):
            return ()
        if self.is_required_but_missing:
            return declaration.dtypes
        return self.capabilities.functions.get(self.signature.function, ())

    @cached_property
    def is_required_but_missing(self) -> bool:
        """Whether the backend declares a version of the Array API standard, but lacks this op.

        Functions with data-dependent shapes are optional, as is an extension that is absent
        altogether.
        """
        signature, functions = self.signature, self.capabilities.functions
        follows_standard = self.capabilities.declaration.standard and signature.dialect is ARRAY_API
        if not follows_standard or signature.op.required_trait or signature.function in functions:
            return False
        if signature.function in self.capabilities.excluded_functions:
            return False
        extension, separator, _ = signature.function.partition(".")
        return not separator or any(name.startswith(f"{extension}.") for name in functions)

    def supports_call(self, call: Call) -> bool:
        """Return whether the backend has all the dtypes of `call`, and allows its ranks."""
        non_promoted = self.signature.op.non_promoted_operands
        values = list(iter_leaves([*call.args.values(), call.out and call.out.dtype]))
        promoted = [name for name in call.args if name not in non_promoted]
        dtypes = {array.dtype for _, array in call.iter_arrays(promoted)}
        dtypes.update(value for value in values if isinstance(value, DType))
        if any(isinstance(value, complex) for value in values):
            dtypes.add(complex64)
        declaration = self.capabilities.declaration
        can_overlap = self.capabilities.views and not declaration.compile_seconds
        if call.out and call.out.overlap and (declaration.plain_names or not can_overlap):
            return False
        max_rank = self.capabilities.declaration.traits.max_rank
        if max_rank is not None and any(
            len(array.shape) > max_rank for _, array in call.iter_arrays()
        ):
            return False
        return dtypes.issubset(self.dtypes)

    def admits_case(self, case: Case) -> bool:
        """Return whether each layout can store its array, and the backend's limits allow `case`."""
        if not all(
            case.get_layout(name).can_represent(array) for name, array in case.call.iter_arrays()
        ):
            return False
        needs_views = any(layout.rewritten for layout in case.layouts.values())
        if needs_views and not self.capabilities.views:
            return False
        return is_within_limits(self.signature, case)

    def find_skip_reason(
        self, scenario: Scenario, selected_dtypes: Sequence[DType]
    ) -> tuple[Status, str] | None:
        """Return the status and reason of a cell that cannot run, or None if it can."""
        signature, capabilities = self.signature, self.capabilities
        spec = SCENARIO_SPECS[scenario]
        if signature.op.since > signature.version:
            return "inapplicable", f"the standard has it from version {signature.op.since} on"
        if scenario is Scenario.GRADIENT and not capabilities.declaration.gradients:
            return "inapplicable", "the backend has no gradients"
        if not set(spec.modes).issubset(capabilities.declaration.modes):
            return "inapplicable", f"the backend has no {scenario} derivatives"
        if scenario is Scenario.DENSE and not capabilities.declaration.dense_inputs:
            return "inapplicable", "the backend is too slow for dense inputs"
        if spec.is_generated and not is_scenario_applicable(signature, scenario):
            return "inapplicable", "the dialect has no such call of this op"
        if not spec.has_contiguous_layout:
            if not (capabilities.views or capabilities.declaration.strided):
                return "inapplicable", "the backend has no views"
            if signature.limits and signature.limits.contiguous:
                return "inapplicable", "the kernel takes only contiguous arrays"
        if (scenario is Scenario.GRADIENT or spec.modes) and not any(
            dtype.is_floating for dtype in selected_dtypes
        ):
            return "inapplicable", "the selected dtypes have no gradients"
        if scenario is Scenario.DENSE and not any(dtype.is_floating for dtype in selected_dtypes):
            return "inapplicable", "the selected dtypes have no rounding errors"
        if not self.dtypes:
            has_function = signature.function in capabilities.functions
            missing = (
                signature.op.required_trait.replace("_", " ")
                if has_function
                else signature.function
            )
            return "unsupported", f"the backend has no {missing}"
        can_generate_cases = not spec.is_generated or is_scenario_applicable(
            restrict_dtypes(signature, self.dtypes), scenario
        )
        if not (can_generate_cases and set(selected_dtypes).intersection(self.dtypes)):
            return "unsupported", "the backend has none of the dtypes"
        return None
