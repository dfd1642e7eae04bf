"""Running many items as one batch, and isolating those that make the whole batch fail."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def run_with_bisection(
    items: Sequence[Item], run_batch: Callable[[Sequence[Item]], Sequence[Result | None] | None]
) -> list[Result | None]:
    """Return the result of each item, or None for an item that the caller must run alone.

    `run_batch` returns one result per item, or None if the batch failed as a whole. A failed batch
    is split in halves. `run_batch` never receives fewer than two items.
    """
    if len(items) < 2:
        return [None] * len(items)
    if (results := run_batch(items)) is not None:
        return list(results)
    middle = len(items) // 2
    return run_with_bisection(items[:middle], run_batch) + run_with_bisection(
        items[middle:], run_batch
    )
