"""`Run`: starts a backend, selects the cells (op and scenario) to check, and checks each."""

import gc
import time
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Self

import numpy as np

from opconform.backends.adapters.user_kernel import Kernel
from opconform.backends.catalog import BackendError, get_forward_mode_imports
from opconform.backends.worker.client import Backend
from opconform.backends.worker.protocol import BackendCapabilities
from opconform.conformance.execution.case_checker import CaseChecker
from opconform.conformance.execution.cell import CellOptions, CellReport, run_cell
from opconform.conformance.execution.huge import PROBES
from opconform.conformance.session.settings import PROFILES, Settings
from opconform.oracle.dialects import DIALECTS, find_signature
from opconform.oracle.dialects.array_api.revisions import apply_revision
from opconform.oracle.dialects.array_api.rules import ARRAY_API
from opconform.oracle.dialects.jax import JAX
from opconform.oracle.dialects.signature import Signature, restrict_dtypes, use_oracle_names
from opconform.oracle.dtypes import FLOAT8
from opconform.oracle.errors import lookup_name
from opconform.oracle.ops import OPS
from opconform.oracle.registry import VERSIONS
from opconform.oracle.traits import Traits
from opconform.reports.results import BackendInfo
from opconform.strategies.case import Case
from opconform.strategies.generation.cell_sampling import PROFILE_STRENGTHS
from opconform.strategies.generation.sampling import sample_calls
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario, get_scenario_dtypes

_PROBE_COUNT = 3


def _resolve_api_version(
    capabilities: BackendCapabilities, settings: Settings
) -> BackendCapabilities:
    """Set the Array API version to check against: `--api-version`, or else the declared one."""
    declaration = capabilities.declaration
    standard = settings.api_version or declaration.standard
    if declaration.dialect not in (ARRAY_API.name, JAX.name):
        if settings.api_version:
            raise ValueError(
                f"--api-version is for the array-api dialect, and this run is in the "
                f"{declaration.dialect} dialect; add --dialect array-api"
            )
        standard = None
    elif standard and standard not in VERSIONS:
        if not standard > VERSIONS[-1]:
            raise ValueError(
                f"the backend declares version {standard!r} of the standard; "
                f"choose one of {', '.join(VERSIONS)} with --api-version"
            )
        standard = VERSIONS[-1]
    return capabilities._replace(declaration=replace(declaration, standard=standard))


def _select_shard(
    cells: list[tuple[str, Scenario]], index: int, count: int
) -> list[tuple[str, Scenario]]:
    """Return shard `index` of `count`. Each scenario is spread over all shards, for equal cost."""
    if count > len(cells):
        raise ValueError(f"the selection has {len(cells)} cells, too few for {count} shards")
    shard_cells = set(sorted(cells, key=lambda cell: cell[1])[index - 1 :: count])
    return [cell for cell in cells if cell in shard_cells]


def start_backend(settings: Settings, kernel: Kernel | None = None) -> Backend:
    """Start the backend. Its server imports what forward mode needs, if a scenario uses that."""
    uses_forward_mode = any(SCENARIO_SPECS[name].modes for name in settings.scenarios or Scenario)
    preload = get_forward_mode_imports(settings.backend) if uses_forward_mode else ()
    return Backend(settings.backend, settings.dialect, kernel, preload=preload)


class Run:
    """One run of the suite against one backend. Close it to stop the backend's processes."""

    def __init__(self, settings: Settings, backend: Backend | None = None) -> None:
        """Start the backend. Raises BackendError or ValueError with a message for the user."""
        self.settings = settings
        self.start_time = time.monotonic()
        self.saved_reports: dict[tuple[str, str], CellReport] = {}
        """The cells of a resumed run that need not run again."""
        self._last_history: dict[str, list[Case]] = {}
        """The op of the last cell, with its `CaseChecker.history`."""
        self.backend = backend or start_backend(settings)
        try:
            functions = {
                signature.function
                for signatures in DIALECTS.values()
                for signature in signatures.values()
            }
            self.capabilities = _resolve_api_version(
                self.backend.query_capabilities(functions), settings
            )
            declaration = self.capabilities.declaration
            self.dialect = lookup_name(
                "dialect", declaration.dialect, {name: name for name in DIALECTS}
            )
            self.unsharded_cells = self._select_cells()
            self.cells = _select_shard(self.unsharded_cells, *settings.shard or (1, 1))
            self.known = [
                entry
                for entry in settings.entries
                if entry.applies_to_backend(declaration.version, self.dialect, declaration.device)
            ]
            self._probe_backend()
        except BaseException:
            self.close()
            raise
        # Otherwise each garbage collection would traverse every loaded module.
        gc.freeze()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.backend.close()

    def _probe_backend(self) -> None:
        """Raise BackendError if all probe calls crash or hang, as every cell would then fail."""
        functions = self.capabilities.functions
        available_ops = [
            op for op in DIALECTS[self.dialect] if self.get_signature(op).function in functions
        ]
        if len(available_ops) < _PROBE_COUNT:
            return
        errors = []
        hung_probes: list[tuple[CaseChecker, Case]] = []
        for op in available_ops[:: len(available_ops) // _PROBE_COUNT][:_PROBE_COUNT]:
            checker = self.make_checker(op)
            signature = restrict_dtypes(checker.signature, checker.support.dtypes)
            calls = sample_calls(signature, Scenario.BASIC, 0, 1) if signature.accepts else []
            with np.errstate(all="ignore"):
                response = checker.check_case(calls[0][0]).response if calls else None
            if not response or response.status not in ("crash", "hang"):
                self._report_probe_hangs(hung_probes)
                return
            errors.append(f"{op}: {response.message}")
            if response.status == "hang":
                hung_probes.append((checker, calls[0][0]))
        raise BackendError(
            f"backend {self.settings.backend!r} crashed or timed out on all {_PROBE_COUNT} "
            f"start-up probe calls: {'; '.join(errors)}"
        )

    def _report_probe_hangs(self, probes: Iterable[tuple[CaseChecker, Case]]) -> None:
        """Count the probe hangs that do not reproduce. The cells of their op report the others."""
        for checker, case in probes:
            with np.errstate(all="ignore"):
                if checker.check_case(case).response.status != "hang":
                    self.backend.restart_counts["start-up-hang"] += 1

    def _select_cells(self) -> list[tuple[str, Scenario]]:
        """Return the op and scenario of each selected cell. Raises ValueError if there is none."""
        settings = self.settings
        signatures = [
            find_signature(op, self.dialect) for op in settings.ops or DIALECTS[self.dialect]
        ]
        ops = {
            signature.op.name
            for signature in signatures
            if any(map(settings.selects_dtype, signature.accepts + signature.float8_dtypes))
        }
        if not ops:
            valid_dtypes = dict.fromkeys(
                dtype.name for signature in signatures for dtype in signature.accepts
            )
            raise ValueError(
                f"the selection matches nothing: in the {self.dialect} dialect, the selected ops "
                f"take {', '.join(valid_dtypes)}, and not {', '.join(settings.dtypes)}"
            )
        cells = [
            (op, scenario)
            for op in OPS
            if op in ops
            for scenario in Scenario
            if settings.selects_cell(op, scenario) and self._has_selected_dtype(op, scenario)
        ]
        if not cells and Scenario.HUGE in settings.scenarios:
            raise ValueError(f"the selection matches nothing: huge is only for {', '.join(PROBES)}")
        if not cells:
            raise ValueError(
                "the selection matches nothing: float8 dtypes are tested in scaled_mm, and under "
                "the float8 scenario in casts, comparisons and ops that move data"
            )
        return cells

    def _has_selected_dtype(self, op: str, scenario: Scenario) -> bool:
        """A backend without float8 gets no cell that needs it, unless the selection names one."""
        settings, signature = self.settings, find_signature(op, self.dialect)
        dtypes = get_scenario_dtypes(signature, scenario)
        if any(dtype.is_float8 for dtype in dtypes):
            is_named = (
                scenario in settings.scenarios
                if scenario is Scenario.FLOAT8
                else op in settings.ops
            )
            declared = self.capabilities.declaration.dtypes
            if not (is_named or any(d in declared or d.name in settings.dtypes for d in FLOAT8)):
                return False
        return any(map(settings.selects_dtype, dtypes))

    @property
    def half_inexact_factor(self) -> float | None:
        """See `ResultComparator`."""
        return None

    def make_checker(self, op: str, scenario: Scenario | None = None) -> CaseChecker:
        """Return a checker for `op`. Without a `scenario`, no known failure matches."""
        return CaseChecker(
            self.backend,
            self.capabilities,
            self.get_signature(op),
            self.settings.timeout,
            known_failures=self.known,
            scenario=scenario,
            half_inexact_factor=self.half_inexact_factor,
        )

    def get_signature(self, op: str) -> Signature:
        """Return the signature of `op` in the run's dialect and Array API version."""
        signature, declaration = find_signature(op, self.dialect), self.capabilities.declaration
        if declaration.standard:
            signature = apply_revision(signature, declaration.standard)
        return use_oracle_names(signature) if declaration.plain_names else signature

    def check_cell(self, op: str, scenario: Scenario) -> CellReport:
        """Run the cell of `op` under `scenario`, unless a resumed run already has its report."""
        if saved_report := self.saved_reports.get((op, scenario)):
            return saved_report
        checker = self.make_checker(op, scenario)
        # A fork costs as much as a small cell, so successive cells of an op share a process.
        checker.history = self._last_history.get(op, [])
        self._last_history = {op: checker.history}
        return run_cell(checker, scenario, self.make_cell_options())

    def make_cell_options(self) -> CellOptions:
        settings = self.settings
        return CellOptions(
            settings.seed,
            settings.dtypes,
            PROFILES[settings.profile],
            settings.get_call_count,
            PROFILE_STRENGTHS[settings.profile],
        )

    @property
    def backend_info(self) -> BackendInfo:
        declaration = self.capabilities.declaration
        traits = {
            field.name: str(value)
            for field in fields(Traits)
            if (value := getattr(declaration.traits, field.name)) != field.default
        }
        traits |= {"api_version": declaration.standard} if declaration.standard else {}
        return BackendInfo(
            self.settings.backend,
            str(declaration.version),
            str(declaration.device),
            self.dialect,
            traits,
        )

    @property
    def elapsed_seconds(self) -> float:
        return round(time.monotonic() - self.start_time, 1)
