"""Groups findings by their likely cause."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opconform.reports.results import Finding, FindingKind, Results

FEATURE_DESCRIPTIONS = {
    "half": "by rounding each step to 16 bits",
    "stride-0": "only on stride-0 input",
    "reversed": "only on negative strides",
    "permuted": "only on permuted axes",
    "gaps": "only on input with gaps in storage",
    "strided": "only on noncontiguous input",
    "empty": "only on empty input",
    "inplace": "only in place",
    "out": "only with out=",
    "offset": "only on input inside a larger storage",
    "nan": "only on input with a NaN",
    "inf": "only on input with an infinity",
    "extreme": "only near overflow",
    "long": "only on long input",
    "0-d": "only on 0-d input",
}
"""The features that all failing inputs may have in common, most specific first."""

_VERB_PHRASES: dict[str, tuple[str, str]] = {
    FindingKind.VALUE: ("gives wrong values", "give wrong values"),
    FindingKind.GRADIENT: ("gives wrong gradients", "give wrong gradients"),
    FindingKind.CRASH: ("crashes", "crash"),
    FindingKind.HANG: ("hangs", "hang"),
    FindingKind.OUT_OF_BOUNDS: ("writes out of bounds", "write out of bounds"),
    FindingKind.MUTATED: ("changes an input", "change an input"),
    FindingKind.ALIASED: ("returns shared memory", "return shared memory"),
    FindingKind.SHAPE: ("gives the wrong shape", "give the wrong shape"),
    FindingKind.DTYPE: ("gives the wrong dtype", "give the wrong dtype"),
    FindingKind.RAISED: ("raises", "raise"),
    FindingKind.DID_NOT_RAISE: ("accepts an invalid call", "accept an invalid call"),
    FindingKind.SLOW_PATH: ("leaves the fast path", "leave the fast path"),
}
"""The singular and the plural form for each kind."""
_DTYPE_CLASSES = {
    "half precision": r"b?float16",
    "float8": r"float8_\w+",
    "complex dtypes": r"complex\d+",
    "unsigned dtypes": r"uint\d+",
    "integer dtypes": r"u?int\d+",
}
_MAX_LISTED_DTYPES = 3


@dataclass(frozen=True)
class CauseGroup:
    """The findings of one kind and likely cause, by op."""

    kind: str
    cause: str
    """Empty where the findings have nothing in common but their kind."""
    reason: str
    """The reason of the known-failures entry that matches them."""
    known: bool
    ops: dict[str, list[Finding]]

    def format_predicate(self, *, plural: bool) -> str:
        """Return a phrase such as "gives wrong values only on empty input"."""
        singular_verb, plural_verb = _VERB_PHRASES.get(self.kind, ("fails", "fail"))
        return f"{plural_verb if plural else singular_verb} {self.cause}".rstrip()

    @property
    def title(self) -> str:
        plural = len(self.ops) > 1
        subject = f"{len(self.ops)} ops" if plural else next(iter(self.ops))
        return f"{subject} {self.format_predicate(plural=plural)}"

    @property
    def findings(self) -> list[Finding]:
        return [finding for findings in self.ops.values() for finding in findings]


def _describe_dtype_cause(failing: set[str], checked: set[str]) -> str:
    """Return a phrase such as "only in float16", or "" if the failing dtypes suggest no cause."""
    if not checked - failing:
        return ""
    if len(failing) == 1:
        return f"only in {next(iter(failing))}"
    for name, pattern in _DTYPE_CLASSES.items():
        if all(re.fullmatch(pattern, dtype) for dtype in failing):
            return f"only in {name}"
    return f"only in {', '.join(sorted(failing))}" if len(failing) <= _MAX_LISTED_DTYPES else ""


def _describe_features(finding: Finding) -> list[str]:
    """Return the finding's features as causes. A required argument, such as `axis=`, comes last."""
    features = finding.extent.features
    causes = [cause for feature, cause in FEATURE_DESCRIPTIONS.items() if feature in features]
    return causes + [f"only with {feature}" for feature in features if feature.endswith("=")]


def _assign_causes(findings: Sequence[Finding], checked: set[str]) -> Iterator[tuple[str, Finding]]:
    """Yield each finding of one op and kind with its cause. `checked` has the checked dtypes."""
    remaining = []
    for finding in findings:
        if finding.cause:
            yield finding.cause, finding
        elif finding.met_in:
            yield "as a view, which other ops' operands are built with", finding
        elif len(finding.cases) > 1:
            yield "only after other calls", finding
        else:
            remaining.append(finding)
    # A feature is not the cause in a dtype that also fails without any feature.
    featureless_dtypes = {finding.dtype for finding in remaining if not _describe_features(finding)}
    cause = _describe_dtype_cause(featureless_dtypes, checked) if featureless_dtypes else ""
    yield from ((cause, finding) for finding in remaining if finding.dtype in featureless_dtypes)
    remaining = [finding for finding in remaining if finding.dtype not in featureless_dtypes]
    while remaining:
        counts = Counter(
            feature for finding in remaining for feature in _describe_features(finding)
        )
        common = max([*FEATURE_DESCRIPTIONS.values(), *counts], key=counts.__getitem__)
        yield from (
            (common, finding) for finding in remaining if common in _describe_features(finding)
        )
        remaining = [finding for finding in remaining if common not in _describe_features(finding)]


def _get_exception_name(finding: Finding) -> str:
    match = re.match(r"raised (\w+)", finding.message)
    return match[1] if match and finding.kind == FindingKind.RAISED else ""


def group_by_cause(*runs: Results) -> list[CauseGroup]:
    """Return the groups: new before known, then by severity, then by descending number of ops."""
    groups: dict[tuple[str, str, str, bool], dict[str, list[Finding]]] = defaultdict(dict)
    for results in runs:
        checked_dtypes: dict[str, set[str]] = defaultdict(set)
        for cell in results.cells:
            checked_dtypes[cell.op].update(cell.dtypes)
        findings_by_key: dict[tuple[str, str, str, bool], list[Finding]] = defaultdict(list)
        for finding in results.findings:
            findings_by_key[finding.op, finding.kind, finding.reason, finding.known].append(finding)
        for (op, kind, reason, known), findings in findings_by_key.items():
            # A known failure's reason is its cause.
            for cause, finding in _assign_causes(findings, checked_dtypes[op]):
                cause = "" if known else f"{_get_exception_name(finding)} {cause}".strip()
                groups[kind, cause, reason, known].setdefault(op, []).append(finding)
    return sorted(
        (CauseGroup(*key, ops) for key, ops in groups.items()),
        key=lambda group: (
            group.known,
            group.findings[0].severity_rank,
            -len(group.ops),
            group.title,
        ),
    )
