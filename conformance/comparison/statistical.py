"""The violation of a statistical bound."""

import textwrap

from opconform.conformance.comparison.formatting import format_index, format_number
from opconform.conformance.comparison.violation import Mismatch, ScriptWriter, Violation
from opconform.oracle.dense.bound import StatisticalMismatch
from opconform.oracle.tensors.array import Array
from opconform.reports.results import FindingKind

_SCRIPT_WIDTH = 96


class StatisticalViolation(Violation):
    """The errors of an output are too large for those of a correct implementation."""

    kind = FindingKind.VALUE
    mismatch: Mismatch

    def __init__(self, name: str, actual: Array, details: StatisticalMismatch) -> None:
        super().__init__(output_index=details.output_index)
        self._name, self.details = name, details
        self.mismatch = Mismatch(details.acceptance, actual, details.wrong_indices)

    @property
    def message(self) -> str:
        details, actual = self.details, self.mismatch.actual
        index = int(details.evidence_indices[0])
        element = self._name + (f"[{format_index(index, actual.shape)}]" if actual.shape else "")
        expected = details.acceptance.get_allowed_values(index).value
        return (
            f"{element}: expected {format_number(expected, actual.dtype)} with "
            f"σ = {details.sigma[index]:.2g}, got "
            f"{format_number(actual.flat[index].item(), actual.dtype)}; {details.description}"
        )

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        details, indices = self.details, self.details.evidence_indices
        components = details.acceptance.value[indices].tolist()
        expected = [complex(*parts) if len(parts) > 1 else parts[0] for parts in components]
        sigma = [float(f"{deviation:.6g}") for deviation in details.sigma[indices]]
        lines = [
            *script.write_output(self),
            "# The bound is statistical: sigma is the standard deviation of a correct error.",
        ]
        columns = {"indices": indices.tolist(), "expected": expected, "sigma": sigma}
        for name, values in columns.items():
            lines += textwrap.wrap(
                f"{name} = np.array({values})",
                _SCRIPT_WIDTH,
                subsequent_indent="    ",
                break_on_hyphens=False,
            )
        return [
            *lines,
            "ratios = abs(np.array(elements(actual))[indices] - expected) / sigma",
            "rms_ratio = np.sqrt(np.mean(ratios**2))",
            f"assert rms_ratio <= {details.limit!r}, rms_ratio",
        ]
