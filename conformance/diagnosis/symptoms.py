"""Recording how the checks of a finding fail, so that `baseline` and `diff` can bound it."""

import sys
from math import isfinite

from opconform.conformance.known_failures.violation_variables import (
    ViolationVariables,
    get_absolute_error,
    get_excess,
    get_relative_error,
    get_symptom,
)
from opconform.reports.results import Symptom

MAX_SYMPTOMS = 64
_GROSS_RELATIVE_ERROR = 0.5


class SymptomRecorder:
    """Keeps the greatest errors of each symptom."""

    def __init__(self) -> None:
        self._excesses: dict[str, float | None] = {}
        self._errors: dict[str, float] = {}
        self._gross_names: set[str] = set()

    def record_violation(self, variables: ViolationVariables) -> None:
        violation = variables.violation
        for _ in variables.iterate_groups():
            name = get_symptom(variables)
            if not (violation.mismatch or violation.residual):
                self._excesses[name] = None
                continue
            self._excesses[name] = max(get_excess(variables), self._excesses.get(name) or 0)
            if violation.mismatch and {*variables.classes} <= {"finite", "zero"}:
                self._errors[name] = max(get_absolute_error(variables), self._errors.get(name, 0))
                # A gross error at a tiny element has a huge excess, which bounds little else.
                if get_relative_error(variables) >= _GROSS_RELATIVE_ERROR:
                    self._gross_names.add(name)

    def get_symptoms(self) -> list[Symptom]:
        """Return the symptoms, or [] if there are over MAX_SYMPTOMS, as with random messages."""
        if len(self._excesses) > MAX_SYMPTOMS:
            return []
        errors = {name: self._errors[name] for name in self._gross_names}
        return [
            Symptom(name, _clamp_to_finite(excess), _clamp_to_finite(errors.get(name)))
            for name, excess in sorted(self._excesses.items())
        ]


def _clamp_to_finite(value: float | None) -> float | None:
    """Replace an infinity, which JSON cannot represent, with the largest float."""
    return value if value is None or isfinite(value) else sys.float_info.max
