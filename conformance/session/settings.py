"""The settings of a run, and what follows from them: its cells and their call counts."""

import shlex
from math import isfinite, sqrt

import msgspec

from opconform.conformance.execution import huge
from opconform.conformance.known_failures.file import KnownFailure
from opconform.oracle.dtypes import DType
from opconform.oracle.families.declaration import ELEMENTWISE, FOREACH, QUERY
from opconform.oracle.registry import Op
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario

PROFILES = {"quick": 0.05, "standard": 1.0, "thorough": 15.0}
"""The number of calls of each profile, as a multiple of the standard number."""

DEFAULT_TIMEOUT = 5.0
_SIMPLE_FAMILIES = (ELEMENTWISE, FOREACH, QUERY)


def validate_seconds(name: str, seconds: object) -> None:
    is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if not (is_number and isfinite(seconds) and seconds > 0):  # type: ignore[arg-type, operator]
        raise ValueError(f"{name} must be a positive number of seconds, got {seconds!r}")


class Settings(msgspec.Struct, frozen=True):
    """The validated options of a run. They are serializable, for remote workers."""

    backend: str = "strict"
    dialect: str | None = None
    ops: tuple[str, ...] = ()
    scenarios: tuple[Scenario, ...] = ()
    dtypes: tuple[str, ...] = ()
    seed: int = 0
    profile: str = "standard"
    timeout: float = DEFAULT_TIMEOUT
    strict: bool = False
    known_files: tuple[str, ...] = ()
    entries: tuple[KnownFailure, ...] = ()
    shard: tuple[int, int] | None = None
    api_version: str | None = None

    def get_call_count(self, op: Op, scenario: Scenario) -> int:
        """Return the number of random calls for the cell of `op` under `scenario`."""
        spec = SCENARIO_SPECS[scenario]
        # A foreach call checks two or more arrays, and reuses the formula of another op.
        factor = max(0.5 if op.foreach else op.call_count_factor, spec.min_call_count_factor)
        min_count = 0 if op.alias_of else spec.min_call_count * sqrt(factor)
        # Such an op has few combinations of arguments, which its covering design has.
        if op.family in _SIMPLE_FAMILIES and len(op.operands) < 3 and not op.options:
            factor = min(factor, spec.simple_op_factor)
            min_count *= 0.5 if scenario is Scenario.LARGE and not op.foreach else 0
        return round(max(spec.call_count * PROFILES[self.profile] * factor, min_count))

    def selects_cell(self, op: str, scenario: Scenario) -> bool:
        """Return whether the run has this cell. `huge` needs its name, or the thorough profile."""
        if scenario is not Scenario.HUGE:
            return scenario in (self.scenarios or Scenario)
        is_implied = self.profile == "thorough" and Scenario.LARGE in (self.scenarios or Scenario)
        return op in huge.PROBES and (is_implied or scenario in self.scenarios)

    def selects_dtype(self, dtype: DType) -> bool:
        return not self.dtypes or dtype.name in self.dtypes

    @property
    def command(self) -> str:
        """The command line that repeats the run."""
        arguments = ["opconform", "run", "--backend", self.backend, "--seed", str(self.seed)]
        for name in ("dialect", "api_version", "ops", "scenarios", "dtypes", "profile", "timeout"):
            if (value := getattr(self, name)) != getattr(Settings(), name):
                text = ",".join(value) if isinstance(value, tuple) else str(value)
                arguments += [f"--{name.replace('_', '-')}", text]
        arguments += [argument for path in self.known_files for argument in ("--known", path)]
        arguments += ["--shard", "{}/{}".format(*self.shard)] if self.shard else []
        arguments += ["--strict"] if self.strict else []
        return shlex.join(arguments)
