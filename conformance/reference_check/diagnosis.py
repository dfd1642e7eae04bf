"""Shrinks a failing case, repeats it in a fresh process, and finds what its failure depends on."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from opconform.conformance.reference_check.client import DeadlineError, KernelWorker
from opconform.conformance.reference_check.messages import NUMERIC_KINDS, Violation
from opconform.strategies.kernels.case import SINGLE_CALL, InputSpace, KernelCall, KernelCase
from opconform.strategies.kernels.layouts import DENSE, EXAMPLE_LAYOUT, GUARDED
from opconform.strategies.kernels.variations import EXAMPLE_VALUES, LARGE_VARIATIONS, ORDINARY

_SHRINK_CPU_SECONDS, _SHRINK_WALL_SECONDS = 5.0, 30.0
_MIN_SHRINK_ATTEMPTS = 8
_CONFIRMATION_SECONDS = 1.5
"""Shrinking ends this long before the deadline, so that its result can be confirmed."""
_SHRINK_SIZES = (2, 3, *((1 << exponent) + 1 for exponent in range(2, 31)))


def _get_mismatch_kind(violation: Violation) -> str | None:
    mismatch = violation.comparison and violation.comparison.mismatch
    return mismatch.kind if mismatch else None


@dataclass
class Diagnosis:
    case: KernelCase
    violation: Violation
    original_scenario: str
    original_violation: Violation
    """That of the case before it was shrunk, whose error map shows more."""
    notes: list[str] = field(default_factory=list)
    size_conditions: dict[int, int] = field(default_factory=dict)
    """By dimension: the failure needs this size if it is 0 or 1, and otherwise at least this."""
    preceding_calls: list[KernelCall] = field(default_factory=list)
    is_repeatable: bool = True
    failure_count: int = 1

    def explains_failure(
        self, case: KernelCase, violation: Violation, *, loosely: bool = False
    ) -> bool:
        """Whether `case` has all that this failure needs. `loosely` equates all unusual values."""
        known = self.violation
        is_wrong_value = {known.kind, violation.kind} <= set(NUMERIC_KINDS)
        if not (
            known.key == violation.key
            or (is_wrong_value and known.kind in ("value", violation.kind))
        ):
            return False
        if self.preceding_calls or not self.is_repeatable:
            return True
        layouts = zip(self.case.layouts, case.layouts, strict=True)
        variations = zip(self.case.variations, case.variations, strict=True)
        # One overflow shows at many large magnitudes, in any operand, and by chance at any size.
        is_same_overflow = _get_mismatch_kind(known) == _get_mismatch_kind(violation) and all(
            LARGE_VARIATIONS.intersection(each.variations) for each in (self.case, case)
        )
        return (
            self.case.sequence in (SINGLE_CALL, case.sequence)
            and self.case.cotangent_variation in (ORDINARY, case.cotangent_variation)
            and self.case.repeat_count in (1, case.repeat_count)
            and all(
                needed in (DENSE, actual) or actual not in (DENSE, GUARDED)
                for needed, actual in layouts
            )
            and all(
                needed in (ORDINARY, actual)
                or (loosely and actual != ORDINARY)
                or (is_same_overflow and needed in LARGE_VARIATIONS)
                for needed, actual in variations
            )
            and all(
                case.sizes[index] == size
                if size < 2
                else is_same_overflow or case.sizes[index] >= size
                for index, size in self.size_conditions.items()
            )
        )


class _BudgetExhaustedError(Exception):
    pass


def _replace_item(items: tuple[str, ...], index: int, value: str) -> tuple[str, ...]:
    return (*items[:index], value, *items[index + 1 :])


class _Shrinker:
    """Keeps the simplest failing case so far in `diagnosis`."""

    def __init__(
        self,
        space: InputSpace,
        diagnosis: Diagnosis,
        find_violation: Callable[[KernelCase], Violation | None],
    ) -> None:
        self._space, self._find_violation = space, find_violation
        self.diagnosis = replace(diagnosis, notes=[], size_conditions={})

    def _try_case(self, case: KernelCase) -> bool:
        if case == self.diagnosis.case:
            return True
        if violation := self._find_violation(case):
            self.diagnosis.case, self.diagnosis.violation = case, violation
        return bool(violation)

    def shrink_case(self) -> Diagnosis:
        case = self.diagnosis.case
        with suppress(_BudgetExhaustedError):
            count = len(case.variations)
            dense = replace(case, layouts=(DENSE,) * (count + 1))
            if not self._try_case(replace(dense, variations=(ORDINARY,) * count)):
                self._try_case(dense)
            self.diagnosis.notes = list(self._reset_features())
            case = self.diagnosis.case
            is_example = EXAMPLE_VALUES in case.variations or EXAMPLE_LAYOUT in case.layouts
            if not is_example and case.repeat_count == 1:
                # The large dimensions come last, when the others have made each call cheap.
                for index in sorted(range(len(case.sizes)), key=case.sizes.__getitem__):
                    self._shrink_size(index)
        return self.diagnosis

    def _reset_features(self) -> Iterator[str]:
        """Reset each feature of the case. Yield a note for each one that the failure needs."""
        diagnosis = self.diagnosis
        names = [*(operand.name for operand in self._space.operands), "the cotangent"]
        is_forward = diagnosis.violation.kind != "gradient"
        if is_forward and not self._try_case(replace(diagnosis.case, differentiated=())):
            yield "passes when no gradient is required"
        sequence = diagnosis.case.sequence
        if not self._try_case(replace(diagnosis.case, sequence=SINGLE_CALL)):
            yield f"fails {sequence}, and passes {SINGLE_CALL}"
        if diagnosis.case.repeat_count > 1:
            yield "passes with fewer than 2^31 elements, so an offset may have 32 bits"
        for index, name in enumerate(names):
            layouts = diagnosis.case.layouts
            if self._try_case(
                replace(diagnosis.case, layouts=_replace_item(layouts, index, DENSE))
            ):
                continue
            if self._try_case(
                replace(diagnosis.case, layouts=_replace_item(layouts, index, GUARDED))
            ):
                yield f"passes when {name} fills its storage, with no offset or poison around it"
            elif "offset" in layouts[index]:
                yield f"passes when {name} is aligned"
            else:
                yield f"passes when {name} is contiguous"
        for index, variation in enumerate(diagnosis.case.variations):
            variations = _replace_item(diagnosis.case.variations, index, ORDINARY)
            if not self._try_case(replace(diagnosis.case, variations=variations)):
                yield f"passes when {names[index]} has {ORDINARY}, and not {variation}"
        variation = diagnosis.case.cotangent_variation
        if not self._try_case(replace(diagnosis.case, cotangent_variation=ORDINARY)):
            yield f"passes when the cotangent has {ORDINARY}, and not {variation}"

    def _resize_case(self, index: int, size: int) -> KernelCase:
        sizes = list(self.diagnosis.case.sizes)
        sizes[index] = size
        return replace(self.diagnosis.case, sizes=tuple(sizes))

    def _shrink_size(self, index: int) -> None:
        diagnosis, dimension = self.diagnosis, self._space.shape_model.dimensions[index]
        size, smallest = diagnosis.case.sizes[index], dimension.round_size(2)
        if size < 2:
            if size != smallest and not self._find_violation(self._resize_case(index, smallest)):
                diagnosis.size_conditions[index] = size
                diagnosis.notes.append(
                    f"fails at {dimension.name} = {size}, and passes at {smallest}"
                )
            return
        passing = 0
        for candidate in sorted({dimension.round_size(n) for n in _SHRINK_SIZES if n < size}):
            if candidate >= size or self._try_case(self._resize_case(index, candidate)):
                break
            passing = candidate
        if not passing:
            return
        step = dimension.allowed.multiple_of
        diagnosis.size_conditions[index] = passing + step
        # A threshold is usually just below a candidate, which the first attempt confirms.
        middle = diagnosis.case.sizes[index] - step
        while middle > passing:
            if not self._try_case(self._resize_case(index, middle)):
                passing = middle
            middle = (passing + diagnosis.case.sizes[index]) // 2 // step * step
        size = diagnosis.size_conditions[index] = diagnosis.case.sizes[index]
        aligned = dimension.round_size(1 << size.bit_length())
        if self._find_violation(self._resize_case(index, aligned)):
            diagnosis.notes.append(f"fails from {dimension.name} = {size} on")
        else:
            note = f"fails at {dimension.name} = {size}, and passes at {passing} and {aligned}"
            diagnosis.notes.append(note)


class Diagnostician:
    def __init__(self, worker: KernelWorker, space: InputSpace, deadline: float) -> None:
        self._worker, self._space, self._deadline = worker, space, deadline

    def _run_calls(
        self,
        calls: Sequence[KernelCall],
        expected: Violation,
        *,
        fresh: bool,
        is_provisional: bool = False,
    ) -> tuple[Violation | None, float]:
        """Return the violation of the last call that is like `expected`, and the CPU time."""
        if fresh:
            self._worker.restart()
        try:
            # A hang must survive a longer timeout, in case the machine was busy.
            factor = 2 if expected.kind == "hang" else 1
            kinds = NUMERIC_KINDS if is_provisional else ()
            result = [self._worker.run_call(c, self._deadline, factor, kinds) for c in calls][-1]
        except MemoryError:
            return None, 0
        is_numeric = expected.kind in NUMERIC_KINDS
        alike = (
            violation
            for violation in result.violations
            if violation.key == expected.key or (is_numeric and violation.kind == expected.kind)
        )
        return next(alike, None), result.seconds

    def _repeat_case(
        self, case: KernelCase, expected: Violation, *, fresh: bool
    ) -> Violation | None:
        call = self._space.build_call(case)
        return self._run_calls([call], expected, fresh=fresh)[0] if call else None

    def _shrink_failure(self, diagnosis: Diagnosis, *, fresh: bool) -> Diagnosis:
        end = min(self._deadline - _CONFIRMATION_SECONDS, time.monotonic() + _SHRINK_WALL_SECONDS)
        spent: list[float] = []

        def find_violation(case: KernelCase) -> Violation | None:
            is_spent = sum(spent) > _SHRINK_CPU_SECONDS and len(spent) >= _MIN_SHRINK_ATTEMPTS
            if is_spent or time.monotonic() > end:
                raise _BudgetExhaustedError
            if not (call := self._space.build_call(case)):
                return None
            try:
                violation, seconds = self._run_calls(
                    [call], diagnosis.violation, fresh=fresh, is_provisional=not fresh
                )
            except DeadlineError:
                raise _BudgetExhaustedError from None
            spent.append(seconds)
            return violation

        return _Shrinker(self._space, diagnosis, find_violation).shrink_case()

    def diagnose_failure(
        self, case: KernelCase, violation: Violation, history: Sequence[KernelCall]
    ) -> Diagnosis:
        """`history` has the calls that the failing process ran before that of `case`."""
        diagnosis = Diagnosis(case, violation, case.scenario, violation)
        try:
            return self._confirm_failure(diagnosis, history)
        except DeadlineError:
            return replace(diagnosis, notes=["the time limit left no time to shrink or repeat it"])
        finally:
            self._worker.restart()

    def _confirm_failure(self, diagnosis: Diagnosis, history: Sequence[KernelCall]) -> Diagnosis:
        case, violation = diagnosis.case, diagnosis.violation
        is_fatal = violation.kind in ("crash", "hang")
        if not is_fatal and self._repeat_case(case, violation, fresh=False):
            shrunk = self._shrink_failure(diagnosis, fresh=False)
            # The shrinker's comparisons are provisional, and this one is not.
            if confirmed := self._repeat_case(shrunk.case, shrunk.violation, fresh=True):
                return replace(shrunk, violation=confirmed)
        return self._confirm_fresh(diagnosis, history)

    def _confirm_fresh(self, diagnosis: Diagnosis, history: Sequence[KernelCall]) -> Diagnosis:
        case, violation = diagnosis.case, diagnosis.violation
        if self._repeat_case(case, violation, fresh=True):
            if violation.kind == "hang":  # each attempt to shrink it may cost a whole timeout
                conditions = {i: size for i, size in enumerate(case.sizes) if size < 2}
                return replace(diagnosis, size_conditions=conditions)
            is_first_call_only = violation.kind != "crash" and not self._repeat_case(
                case, violation, fresh=False
            )
            shrunk = self._shrink_failure(diagnosis, fresh=True)
            shrunk.notes += ["passes when the same call is repeated"] * is_first_call_only
            return shrunk
        call = self._space.build_call(case)
        assert call

        def fails_after(calls: Sequence[KernelCall]) -> bool:
            return bool(calls and self._run_calls([*calls, call], violation, fresh=True)[0])

        if not fails_after(history):
            note = "it did not repeat in a fresh process, so it may be a race"
            return replace(diagnosis, notes=[note], is_repeatable=False)
        while len(history) > 1:
            halves = history[len(history) // 2 :], history[: len(history) // 2]
            if not (half := next(filter(fails_after, halves), None)):
                break
            history = half
        note = f"passes in a fresh process, and fails after {len(history)} earlier call"
        return replace(
            diagnosis, notes=[note + "s" * (len(history) > 1)], preceding_calls=[*history]
        )
