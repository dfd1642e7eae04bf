"""Reads known-failures files, whose entries each describe one known fault of a backend."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from opconform.backends.programs.compilers import EAGER_BACKENDS
from opconform.conformance.known_failures.conditions import evaluate_condition, validate_condition
from opconform.conformance.known_failures.program_variables import ProgramVariables
from opconform.conformance.known_failures.variables import CONDITION_VARIABLES, SAMPLE_NUMBER
from opconform.oracle.dialects import DIALECTS, find_op
from opconform.oracle.dtypes import as_dtype
from opconform.oracle.errors import lookup_name
from opconform.oracle.ops import OPS
from opconform.reports.results import PROGRAM_SCENARIO, FindingKind
from opconform.strategies.scenarios import find_scenario

VIEW_OPS = ("asarray", "getitem", "setitem", "reshape", "permute_dims", "flip", "broadcast_to")
"""The view operations that build operands. An entry may name one in `ops`."""
_LIST_KEYS = ("ops", "dtypes", "dialects", "scenarios", "devices")


class KnownFailuresError(ValueError):
    """A known-failures file that cannot be used."""


def normalize_device(name: str) -> str:
    """Return the lowercase alphanumeric parts of `name`, joined by colons.

    Libraries spell one device as "cpu", "TFRT_CPU_0" or "Device('CPU_DEVICE')".
    """
    return ":".join(re.findall(r"[^\W_]+", name.lower()))


class KnownFailure(msgspec.Struct, frozen=True):
    """One `[[failure]]` table. An empty filter, such as `dtypes`, matches everything."""

    ops: tuple[str, ...]
    kind: str
    reason: str
    dtypes: tuple[str, ...] = ()
    when: str = ""
    versions: str = ""
    dialects: tuple[str, ...] = ()
    origin: str = ""
    """The file and the entry number, which identify the entry in messages and results."""
    scenarios: tuple[str, ...] = ()
    flaky: bool = False
    devices: tuple[str, ...] = ()
    corrupts_memory: bool = False
    depends_on: str = ""
    """The hardware or threading that the fault needs. It is informational, and filters nothing."""

    def matches(self, op: str, kind: str, dtype: str) -> bool:
        """Return whether the entry lists this op, kind and dtype. `when` is not evaluated."""
        return op in self.ops and kind == self.kind and dtype in (self.dtypes or (dtype,))

    def evaluate_condition(self, get_variable: Callable[[str], Any]) -> bool:
        return not self.when or evaluate_condition(self.when, get_variable)

    def applies_to_scenario(self, scenario: str) -> bool:
        return scenario in (self.scenarios or (scenario,))

    def applies_to_backend(self, version: str, dialect: str, device: str) -> bool:
        in_range = not self.versions or SpecifierSet(self.versions).contains(
            version, prereleases=True
        )
        on_device = not self.devices or any(
            f":{name}:" in f":{normalize_device(device)}:" for name in self.devices
        )
        return in_range and on_device and dialect in (self.dialects or (dialect,))

    def __str__(self) -> str:
        return f"{self.origin} ({', '.join(self.ops)}: {self.kind})"


def _get_sample_values(ops: Iterable[str]) -> dict[str, Any]:
    """Return a typical value for each name that a condition on `ops` may read."""
    arguments = {
        name: SAMPLE_NUMBER
        for op in OPS.keys() & ops
        for name in (*OPS[op].family.parameters, *OPS[op].choices, *OPS[op].operands)
    }
    return (
        arguments
        | {"dtype": "float32"}
        | {name: v.sample for name, v in CONDITION_VARIABLES.items()}
    )


def _split_names(value: Any) -> Any:
    """Split a string at its commas. Return any other value unchanged."""
    return value.split(",") if isinstance(value, str) else value


def _resolve_op_name(name: str) -> str:
    return view if (view := name.strip().lower()) in VIEW_OPS else find_op(name).name


def _resolve_scenario_name(name: str) -> str:
    is_program = name.strip().lower() == PROGRAM_SCENARIO
    return PROGRAM_SCENARIO if is_program else find_scenario(name).value


def parse_entry(table: Mapping[str, Any], origin: str) -> KnownFailure:
    """Validate a TOML table, and return it with canonical names. Raises ValueError."""
    keys = {name: name for name in KnownFailure.__struct_fields__ if name != "origin"}
    keys |= {"op": "ops", "dtype": "dtypes", "dialect": "dialects", "scenario": "scenarios"}
    keys["device"] = "devices"
    keys["repro"] = "repro"  # accepted as documentation, and ignored
    fields: dict[str, Any] = {}
    for key, value in table.items():
        if (name := lookup_name("key", key, keys)) in fields:
            raise ValueError(f"{name} is given twice")
        fields[name] = _split_names(value) if name in _LIST_KEYS else value
    raw = msgspec.convert(fields, KnownFailure)
    if not (raw.ops and raw.reason.strip()):
        raise ValueError(
            f"an entry needs at least one op and a reason, "
            f"got ops={list(raw.ops)} and reason={raw.reason!r}"
        )
    entry = KnownFailure(
        ops=tuple(map(_resolve_op_name, raw.ops)),
        kind=lookup_name("kind", raw.kind, {kind.value: kind.value for kind in FindingKind}),
        reason=" ".join(raw.reason.split()),
        dtypes=tuple(as_dtype(name).name for name in raw.dtypes),
        when=raw.when.strip(),
        versions=str(SpecifierSet(raw.versions)),
        dialects=tuple(
            lookup_name("dialect", name, {dialect: dialect for dialect in DIALECTS})
            for name in raw.dialects
        ),
        origin=origin,
        scenarios=tuple(map(_resolve_scenario_name, raw.scenarios)),
        flaky=raw.flaky,
        devices=tuple(map(normalize_device, raw.devices)),
        corrupts_memory=raw.corrupts_memory,
        depends_on=raw.depends_on,
    )
    if not all(entry.devices):
        raise ValueError(f"devices takes names such as 'cpu' or 'cuda:0', not {list(raw.devices)}")
    if PROGRAM_SCENARIO in entry.scenarios:
        if len(set(entry.scenarios)) > 1:
            raise ValueError(
                f"an entry for programs has no other scenario, got scenarios={list(raw.scenarios)}"
            )
        validate_condition(entry.when or "True", ProgramVariables()._asdict())
    elif entry.when:
        validate_condition(entry.when, _get_sample_values(entry.ops))
    return entry


def parse_known_failures(text: str, label: str) -> list[KnownFailure]:
    """Return the entries in the TOML `text`. Errors name the file as `label`."""
    location = label
    try:
        entries: list[KnownFailure] = []
        for key, tables in msgspec.toml.decode(text.removeprefix("\ufeff")).items():
            lookup_name("table", key, {"failure": None})
            for table in _convert_tables(tables):
                location = f"{label}, entry {len(entries) + 1}"
                entries.append(parse_entry(table, location))
        return entries
    except (ValueError, InvalidSpecifier, msgspec.MsgspecError) as error:
        raise KnownFailuresError(f"{location}: {error}") from None
    except RecursionError:
        raise KnownFailuresError(
            f"{location}: its arrays or tables are nested too deeply"
        ) from None


def read_known_failures(path: Traversable, label: str) -> list[KnownFailure]:
    """Return the entries in the file `path`. Errors name the file as `label`."""
    try:
        return parse_known_failures(path.read_text(encoding="utf-8"), label)
    except OSError as error:
        raise KnownFailuresError(f"cannot read {label}: {error.strerror}") from None
    except UnicodeError:
        raise KnownFailuresError(f"{label} is not UTF-8 text, which TOML must be") from None


def _convert_tables(tables: Any) -> Sequence[Mapping[str, Any]]:
    """Return `[[failure]]` tables, or a single `[failure]` table, as a list."""
    return msgspec.convert([tables] if isinstance(tables, dict) else tables, list[dict[str, Any]])


def read_shipped_failures(backend: str) -> list[KnownFailure]:
    """Return the entries that come with opconform for the named `backend`."""
    path = files("opconform.backends") / "known" / f"{backend}.toml"
    eager_backend = EAGER_BACKENDS.get(backend)
    inherited = read_shipped_failures(eager_backend) if eager_backend else []
    return inherited + (read_known_failures(path, path.name) if path.is_file() else [])
