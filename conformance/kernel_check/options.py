"""The options that both forms of `check` and `opconform check-kernel` share."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from opconform.conformance.session.output_files import OutputFiles, check_writable
from opconform.conformance.session.settings import DEFAULT_TIMEOUT, PROFILES, validate_seconds
from opconform.oracle.errors import lookup_name
from opconform.strategies.kernels.dimensions import Dim


def convert_to_tuple(value: Any) -> tuple[Any, ...]:
    """Return the items of a collection, or else `value` as the only item."""
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def lookup_choice(category: str, name: str, choices: Iterable[str]) -> str:
    return lookup_name(category, name, {choice: choice for choice in choices})


@dataclass
class CheckOptions:
    """`shapes`, `dims` and `mutates` are validated later, against the names of the operands."""

    gradients: bool = False
    shapes: str | Sequence[str] | None = None
    dims: Mapping[str, Dim | int] | None = None
    mutates: Collection[int | str] = ()
    contiguous_only: bool = False
    scenarios: Collection[str] | None = None
    profile: str = "standard"
    seed: int = 0
    time_limit: float | None = None
    timeout: float = DEFAULT_TIMEOUT
    report: str | Path | None = None
    verbose: bool = True

    def __post_init__(self) -> None:
        if self.time_limit is not None:
            validate_seconds("time_limit", self.time_limit)
        validate_seconds("timeout", self.timeout)
        if not (isinstance(self.seed, Integral) and 0 <= self.seed < 1 << 63):
            raise ValueError(f"seed must be an integer from 0 to 2**63 - 1, got {self.seed!r}")
        self.seed, self.mutates = int(self.seed), convert_to_tuple(self.mutates)
        self.profile = lookup_choice("profile", self.profile, PROFILES)
        if self.scenarios is not None:
            self.scenarios = convert_to_tuple(self.scenarios)

    def prepare_output_files(self, results: str | Path | None = None) -> OutputFiles:
        """Raise ValueError if `results` or the report cannot be written."""
        paths = [Path(path) if path else None for path in (results, self.report)]
        check_writable(paths, [])
        return OutputFiles(*paths)
