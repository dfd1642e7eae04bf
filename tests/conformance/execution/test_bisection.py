from hypothesis import given
from hypothesis import strategies as st

from opconform.conformance.execution.bisection import run_with_bisection


@given(st.integers(0, 70), st.sets(st.integers(0, 69), max_size=4))
def test_bisection_isolates_the_items_that_fail_a_batch(item_count, failing_items):
    batch_sizes = []

    def run_batch(items):
        batch_sizes.append(len(items))
        return None if failing_items.intersection(items) else [-item for item in items]

    results = run_with_bisection(range(item_count), run_batch)
    isolated_items = {item for item, result in enumerate(results) if result is None}
    assert len(results) == item_count
    assert all(result in (None, -item) for item, result in enumerate(results))
    assert isolated_items >= failing_items.intersection(range(item_count))
    assert len(isolated_items) <= max(3 * len(failing_items), 1)
    assert all(size >= 2 for size in batch_sizes)
    assert len(batch_sizes) <= 1 + 14 * len(failing_items)
