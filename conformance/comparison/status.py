"""Violations in how a call ran: a crash, a hang, a wrong or missing exception, a slow path."""

from opconform.conformance.comparison.violation import ScriptWriter, Violation, wrap_in_try
from opconform.oracle.errors import Invalid
from opconform.reports.results import FindingKind


class CrashViolation(Violation):
    kind = FindingKind.CRASH

    def get_symptom(self) -> str:
        return self.get_first_line().partition(";")[0]  # the tail of the process' log follows

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        return script.write_call(force_evaluation=True)


class HangViolation(Violation):
    kind = FindingKind.HANG

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        watchdog = f"faulthandler.dump_traceback_later({script.timeout}, exit=True)"
        return [watchdog, *script.write_call(force_evaluation=True)]


class RaisedViolation(Violation):
    """A valid call raised an exception."""

    kind = FindingKind.RAISED

    def __init__(self, exception_text: str) -> None:
        super().__init__(f"raised {exception_text}")

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        return script.write_call(force_evaluation=True)


class DidNotRaiseViolation(Violation):
    """An invalid call returned a result."""

    kind = FindingKind.DID_NOT_RAISE

    def __init__(self, call_error: Invalid) -> None:
        super().__init__(f"returned a result, but {call_error}")

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        call = f"actual = {script.format_call(force_evaluation=True)}"
        return [*wrap_in_try(call, "sys.exit(0)"), 'sys.exit(f"did not raise: {actual}")']


class SlowPathViolation(Violation):
    """The stride of an axis of size 1, which is irrelevant, changed the code path."""

    kind = FindingKind.SLOW_PATH

    def __init__(self, path: str, row_major_path: str) -> None:
        super().__init__(
            f"ran as {path}, but as {row_major_path} with the usual strides on its axes of size 1"
        )

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        query = script.format_path_query()
        return [
            f"path = {query}",
            "",
            *script.write_row_major_operands(),
            f"row_major_path = {query}",
            "assert path == row_major_path, (path, row_major_path)",
        ]


class SetupViolation(Violation):
    """The backend could not build an operand. This is no finding against the op."""

    kind = "setup-failed"
