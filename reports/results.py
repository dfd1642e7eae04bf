"""The results file: its record types, and how it is read and written.

The docstrings of the record types are copied into the JSON Schema.
"""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import astuple

SCHEMA = 1
CHECKPOINT_PREFIX = b'{"partial":true,"seconds":'
"""The start of a file that a run was still appending to."""

Status = Literal["pass", "inexact", "fail", "known", "unsupported", "untested", "inapplicable"]
STATUSES: tuple[Status, ...] = get_args(Status)


class FindingKind(StrEnum):
    """The kinds of finding, most severe first.

    `Finding.kind` is a `str`, so that a file with a kind from a newer version still opens.
    """

    VALUE = "value"
    GRADIENT = "gradient"
    CRASH = "crash"
    HANG = "hang"
    OUT_OF_BOUNDS = "out-of-bounds"
    MUTATED = "mutated"
    ALIASED = "aliased"
    SHAPE = "shape"
    DTYPE = "dtype"
    RAISED = "raised"
    DID_NOT_RAISE = "did-not-raise"
    SLOW_PATH = "slow-path"


_SEVERITY_RANKS: dict[str, int] = {kind: rank for rank, kind in enumerate(FindingKind)}


VIEW_FAMILY = "view"
"""The family of a cell that only records a failing view operation. It is not scored."""

MIN_REPEATED_HANGS = 2
"""In a run with this many hangs, each is a finding even if it does not reproduce."""

KERNEL_FAMILY = "kernel"
"""The family of a cell whose op is a user's kernel, checked against its own reference."""

PROGRAM_SCENARIO = "program"
"""The scenario of the cells and findings of `opconform fuzz`."""

Count = Annotated[int, Meta(ge=0)]


class BackendInfo(Struct, frozen=True):
    """The backend under test. `traits` has the declared traits that differ from their defaults."""

    name: str
    version: str
    device: str
    dialect: str = ""
    traits: dict[str, Any] = {}


class Inexact(Struct, frozen=True):
    """The check of a cell that exceeded its error bound the most without failing.

    `excess` is its error, as a multiple of the bound. `dtypes` are those of all the inexact checks
    of the cell.
    """

    excess: float
    call: str
    message: str
    dtypes: list[str] = []


class Accuracy(Struct, frozen=True):
    """The element whose error was the largest fraction of its bound.

    All values are in ULP. An error from `bound` up to `band` is inexact, and a greater one fails.
    """

    error: float
    bound: float
    band: float


class Tally(Struct, frozen=True):
    """Counts of the combinations of levels that have one size.

    The op's strategy can generate the `feasible` ones. Of those, `run` are in a case that the
    backend ran, and `checked` in one that was also neither vacuous nor unspecified.
    """

    feasible: Count = 0
    run: Count = 0
    checked: Count = 0


class Coverage(Struct, frozen=True, omit_defaults=True):
    """How much of the covering design was reached, measured from the cases that ran.

    A design of `strength` 1 requires each level of each factor, 2 also each pair of levels, and 3
    also each triple. `levels` and `triples` count only those that the design requires. `missing`
    describes the first few required combinations that did not run.
    """

    strength: int
    levels: Tally
    pairs: Tally
    triples: Tally = Tally()
    missing: list[str] = []


def sum_coverage(coverages: Sequence[Coverage]) -> Coverage:
    """Return the total of one or more `coverages`, with the highest strength and no `missing`."""
    tallies = zip(*((part.levels, part.pairs, part.triples) for part in coverages), strict=True)
    totals = (Tally(*map(sum, zip(*map(astuple, column), strict=True))) for column in tallies)
    levels, pairs, triples = totals
    return Coverage(max(part.strength for part in coverages), levels, pairs, triples)


class Cell(Struct, frozen=True, omit_defaults=True):
    """One op under one scenario.

    `checks` counts the backend calls whose result was compared, and `dtypes` counts them by the
    dtype of the first data operand. Of those, `empty` had an operand without elements, `size1` one
    that is 0-d or has an axis of size 1, and `strided` one with other than row-major strides.
    In `fallback` of them the backend reported that it had no native kernel.
    `checks` excludes the `vacuous` calls, whose bound is so wide that zeros would pass, and the
    `unspecified` ones, whose result the dialect does not define.
    `reason` says why nothing was checked, or some dtypes were not.
    `accuracy` is by the dtype of the output.
    `unreproduced_hangs` has a call that timed out once and returned when it was repeated. It is
    also among the run's findings if the run had another.
    `restarts` counts, by cause, the restarts of the backend that no finding accounts for.
    `matched` has the origins of the known-failures entries that matched a failure.
    `coverage` is absent if the cell has no covering design.
    """

    op: str
    scenario: str
    status: Status
    checks: Count
    family: str = ""
    empty: Count = 0
    size1: Count = 0
    strided: Count = 0
    vacuous: Count = 0
    unspecified: Count = 0
    dtypes: dict[str, Count] = {}
    reason: str = ""
    inexact: Inexact | None = None
    accuracy: dict[str, Accuracy] = {}
    fallback: Count = 0
    unreproduced_hangs: "list[Finding]" = []
    restarts: dict[str, Count] = {}
    matched: list[str] = []
    coverage: Coverage | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.op, self.scenario


class Operand(Struct, frozen=True):
    """An array of a failing call, with its first `values` in row-major order.

    It lies in a storage of `storage` elements, with its first element at `offset` and with
    `strides` in elements. Any gaps hold `poison`.
    """

    name: str
    dtype: str
    shape: list[int]
    values: list[str]
    storage: Count
    offset: Count
    strides: list[int]
    poison: str = ""


class Element(Struct, frozen=True):
    """One element of an output. `index` is its subscript, such as "0, 2"."""

    index: str
    expected: str
    actual: str
    wrong: bool


class ErrorMap(Struct, frozen=True):
    """The errors of an output, viewed as a matrix of all leading axes by the last axis.

    `ratios[i][j]` is the largest error in one block of `block_shape` elements, as a multiple of
    its tolerance. `shape` is that of the output in the first failing call, before shrinking.
    """

    block_shape: tuple[int, int]
    ratios: list[list[float]]
    shape: list[int]


class Comparison(Struct, frozen=True):
    """The first wrong elements of an output and their neighbours. `wrong` counts them all."""

    name: str
    shape: list[int]
    wrong: Count
    elements: list[Element]
    error_map: ErrorMap | None = None


class Symptom(Struct, frozen=True, omit_defaults=True):
    """One way in which the checks of a finding failed, without the numbers of any one call.

    For wrong elements, `excess` is their greatest error as a multiple of the bound. `error` is
    their greatest absolute error, given only where some element is off by half its magnitude.
    """

    name: str
    excess: float | None = None
    error: float | None = None


class Extent(Struct, frozen=True, omit_defaults=True):
    """The scope of a finding: which checks of its cell failed.

    `draw` is a digest of the cell's cases in the finding's dtype, and `mask` has a bit set for each
    of them that failed. `features` are common to all failing inputs and the shrunk one, and
    `conditions` are the known-failures conditions that hold for all of them.
    """

    draw: str = ""
    mask: Annotated[str, Meta(pattern="^[0-9a-f]+$")] = "0"
    features: list[str] = []
    conditions: list[str] = []
    symptoms: list[Symptom] = []


class Finding(Struct, frozen=True):
    """The checks of a cell that failed with one kind and dtype, illustrated by a shrunk case.

    `failures` counts them. `repro` is a standalone script, `notes` has the results of ablation, and
    `reason` and `flaky` come from the matching known-failures entry. `cases` is for `opconform
    replay`: any calls that must precede the failing call, and then that call. For a failing view
    operation, `met_in` is the op and scenario whose operands it was building. For a kernel that is
    checked against a reference, `cause` says what the failure needs. `other_dtypes` have the same
    failure, in other checks of the cell or with the shrunk case converted to them.
    """

    op: str
    scenario: str
    kind: str
    dtype: str
    known: bool
    message: str
    repro: str
    id: str = ""
    call: str = ""
    notes: list[str] = []
    reason: str = ""
    failures: Count = 1
    cases: list[dict[str, Any]] = []
    operands: list[Operand] = []
    comparison: Comparison | None = None
    extent: Extent = Extent()
    met_in: tuple[str, str] | None = None
    flaky: bool = False
    cause: str = ""
    other_dtypes: list[str] = []

    @property
    def severity_rank(self) -> int:
        """0 for the most severe kind. An unknown kind ranks last."""
        return _SEVERITY_RANKS.get(self.kind, len(_SEVERITY_RANKS))


class Selection(Struct, frozen=True):
    """The selection of a run, before any sharding. Empty `dtypes` means all dtypes.

    `known` is a digest of the known-failures entries.
    """

    ops: list[str]
    scenarios: list[str]
    dtypes: list[str]
    timeout: float
    known: str


class Shard(Struct, frozen=True):
    """Shard `index` of `count`, counted from 1, which was assigned `cells` cells.

    `unmatched` has the known-failures entries that matched no failure in this shard.
    """

    index: Annotated[int, Meta(ge=1)]
    count: Annotated[int, Meta(ge=1, le=10_000)]
    cells: Count
    unmatched: list[str] = []

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


class ProgramCounts(Struct, frozen=True):
    """The generated programs of an `opconform fuzz` run.

    `checked` programs ran, and `failed` of them had a wrong result. `discarded` ones were vacuous
    or had an unspecified result, and `skipped` ones contained the ops of an earlier finding.
    `compiler` is the compiler backend, and `batches` has the indices of the finished batches.
    """

    checked: Count = 0
    failed: Count = 0
    discarded: Count = 0
    skipped: Count = 0
    compilations: Count = 0
    compiler: str = ""
    batches: list[Count] = []


class Results(Struct, frozen=True):
    """A run of opconform.

    `partial` is true if the run stopped early, and `command` repeats it. `unmatched` has the
    known-failures entries that matched no failure. `notes` are printed before the summary.
    """

    schema: Annotated[int, Meta(ge=1, le=SCHEMA)]
    backend: BackendInfo
    seed: int
    cells: list[Cell]
    findings: list[Finding]
    profile: str = ""
    strict: bool = False
    partial: bool = False
    command: str = ""
    environment: dict[str, str] = {}
    unmatched: list[str] = []
    seconds: float = 0
    selection: Selection | None = None
    shard: Shard | None = None
    notes: list[str] = []
    programs: ProgramCounts | None = None

    @property
    def checks(self) -> int:
        return sum(cell.checks for cell in self.cells)

    @property
    def coverage(self) -> Coverage | None:
        """The total coverage of the cells that have a covering design, if any has."""
        coverages = [cell.coverage for cell in self.cells if cell.coverage]
        return sum_coverage(coverages) if coverages else None

    @property
    def kernel_names(self) -> list[str]:
        """The kernels that were checked against a reference."""
        return list(dict.fromkeys(cell.op for cell in self.cells if cell.family == KERNEL_FAMILY))

    @property
    def fallbacks(self) -> list[str]:
        """The ops for which some call had no native kernel."""
        return list(dict.fromkeys(cell.op for cell in self.cells if cell.fallback))

    @property
    def statuses(self) -> Counter[str]:
        return Counter(cell.status for cell in self.cells)

    @property
    def score(self) -> tuple[int, int]:
        """The number of cells that are pass or inexact, and the number of applicable cells."""
        statuses = Counter(cell.status for cell in self.cells if cell.family != VIEW_FAMILY)
        return statuses["pass"] + statuses["inexact"], statuses.total() - statuses["inapplicable"]

    @property
    def is_shard(self) -> bool:
        """Whether this is one of two or more shards."""
        return bool(self.shard and self.shard.count > 1)

    @property
    def conforms(self) -> bool:
        return not any(is_failing_status(cell.status, strict=self.strict) for cell in self.cells)


def is_failing_status(status: str, *, strict: bool) -> bool:
    """Return whether a cell with `status` fails the run."""
    return status == "fail" or (strict and status in ("inexact", "known"))


class ResultsError(ValueError):
    """A results file that cannot be read."""


class _Header(Struct):
    schema: int


def build_json_schema() -> dict[str, Any]:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **msgspec.json.schema(Results)}


def encode_results(results: Results) -> bytes:
    return msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n"


def read_results(path: Path) -> Results:
    """Read a results file or the checkpoint of an unfinished run. Raises ResultsError."""
    from opconform.reports import checkpoint  # it imports this module

    try:
        content = path.read_bytes()
        if is_checkpoint := content.startswith(CHECKPOINT_PREFIX):
            content = checkpoint.drop_torn_elements(content)
        text = content.decode("utf-8-sig")
        if (schema := msgspec.json.decode(text, type=_Header).schema) > SCHEMA:
            raise ResultsError(f"{path} has schema {schema}, which needs a newer opconform")
        results = msgspec.json.decode(text, type=Results)
        return checkpoint.assemble_checkpoint(results) if is_checkpoint else results
    except OSError as error:
        raise ResultsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ResultsError(f"{path} is not a valid results file: it is not UTF-8 text") from None
    except msgspec.DecodeError as error:
        raise ResultsError(f"{path} is not a valid results file: {error}") from None
