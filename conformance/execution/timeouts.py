"""Choosing the timeout of each call, so that repeated hangs cost little time."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from opconform.conformance.known_failures.file import KnownFailure

_MIN_TIMEOUT_SECONDS = 0.1
_SLOWEST_CALL_MULTIPLIER = 10
"""A reduced timeout is at least this multiple of the slowest call so far."""
_MAX_FULL_TIMEOUTS = 3
"""After this many new hangs the cell fails in any case, so later calls get a reduced timeout."""
_REDUCED_TIMEOUT_FRACTION = 0.1


class TimeoutPolicy:
    """The timeouts for the calls of one cell, in seconds."""

    def __init__(self, full_timeout: float) -> None:
        self.full_timeout = full_timeout
        self._hang_counts: Counter[KnownFailure | None] = Counter()
        """By the known failure that matches the hang, or None for new hangs."""
        self._slowest_call_seconds = 0.0
        self._is_shrinking_hang = False

    @property
    def has_hangs(self) -> bool:
        return bool(self._hang_counts)

    @property
    def has_known_hangs(self) -> bool:
        return any(self._hang_counts)

    @property
    def new_hang_count(self) -> int:
        return self._hang_counts[None]

    def record_duration(self, seconds: float) -> None:
        self._slowest_call_seconds = max(self._slowest_call_seconds, seconds)

    def record_hang(self, known_failure: KnownFailure | None) -> None:
        if not self._is_shrinking_hang:
            self._hang_counts[known_failure] += 1

    def discard_hang(self) -> None:
        """Uncount a new hang, whose call has turned out to be merely slow."""
        self._hang_counts -= Counter([None])

    def get_timeout(self, expected_hang: KnownFailure | None = None) -> float:
        """Return the timeout of a call. `expected_hang` is the entry that would match its hang.

        A known hang costs the full timeout only once.
        """
        if expected_hang and self._hang_counts[expected_hang]:
            return self._get_reduced_timeout()
        if self._is_shrinking_hang or self.new_hang_count >= _MAX_FULL_TIMEOUTS:
            return self._get_reduced_timeout(_REDUCED_TIMEOUT_FRACTION * self.full_timeout)
        return self.full_timeout

    def _get_reduced_timeout(self, min_seconds: float = 0) -> float:
        adaptive_seconds = _SLOWEST_CALL_MULTIPLIER * self._slowest_call_seconds
        return min(self.full_timeout, max(_MIN_TIMEOUT_SECONDS, adaptive_seconds, min_seconds))

    @contextmanager
    def reduce_for_shrinking(self) -> Iterator[None]:
        """Reduce all timeouts while a hang is shrunk. Hangs in this context are not counted."""
        self._is_shrinking_hang = True
        try:
            yield
        finally:
            self._is_shrinking_hang = False
