"""Maxima, minima and their indices. NaN takes precedence over every number."""

from collections.abc import Sequence

from opconform.oracle.dtypes import REAL
from opconform.oracle.families.declaration import reduction
from opconform.oracle.folds import reduce_max, reduce_min
from opconform.oracle.registry import NUMPY_AND_TORCH, TORCH, VARIANT, Result
from opconform.oracle.scalar.bounded import Scalar
from opconform.oracle.tensors.tensor import OutputElement, one_of


def find_indices(xs: Sequence[Scalar], targets: Sequence[Scalar]) -> list[int]:
    """Return the indices at which `xs` equals one of `targets`. NaN matches NaN."""
    values = {x.value for x in targets}
    has_nan = any(x.is_nan for x in targets)
    matching = {x for x in set(xs) if x.value in values or (has_nan and x.is_nan)}
    return [index for index, x in enumerate(xs) if x in matching]


def _find_first_index(
    xs: Sequence[Scalar], extreme: Scalar, propagates_nan: bool = True
) -> OutputElement:
    """Return the first index of `extreme`, or any index of a NaN."""
    if extreme.is_nan and not propagates_nan:
        return one_of(range(len(xs)))  # unspecified, but still an index into the slice
    indices = find_indices(xs, [extreme])
    return one_of(indices) if extreme.is_nan else indices[0]


@reduction(REAL, needs_elements=True)
def max_(xs: Sequence[Scalar]) -> Scalar:
    """Return the largest element."""
    return reduce_max(xs)


@reduction(REAL, needs_elements=True)
def min_(xs: Sequence[Scalar]) -> Scalar:
    """Return the smallest element."""
    return reduce_min(xs)


reduction(REAL, name="amax", needs_elements=True, dialects=NUMPY_AND_TORCH)(max_)
reduction(REAL, name="amin", needs_elements=True, dialects=NUMPY_AND_TORCH)(min_)


@reduction(REAL, Result.SAME, Result.SAME, needs_elements=True, dialects=TORCH)
def aminmax(xs: Sequence[Scalar]) -> tuple[Scalar, Scalar]:
    """Return the smallest and the largest element."""
    return reduce_min(xs), reduce_max(xs)


@reduction(REAL, Result.INDEX, needs_elements=True)
def argmax(xs: Sequence[Scalar], *, propagates_nan: bool = True) -> OutputElement:
    """Return the first index of the largest element."""
    return _find_first_index(xs, reduce_max(xs), propagates_nan)


@reduction(REAL, Result.INDEX, needs_elements=True)
def argmin(xs: Sequence[Scalar], *, propagates_nan: bool = True) -> OutputElement:
    """Return the first index of the smallest element."""
    return _find_first_index(xs, reduce_min(xs), propagates_nan)


@reduction(REAL, Result.SAME, Result.INDEX, needs_elements=True, dialects=VARIANT)
def max_with_index(xs: Sequence[Scalar]) -> tuple[Scalar, OutputElement]:
    """Return the largest element and its first index."""
    return reduce_max(xs), argmax(xs)


@reduction(REAL, Result.SAME, Result.INDEX, needs_elements=True, dialects=VARIANT)
def min_with_index(xs: Sequence[Scalar]) -> tuple[Scalar, OutputElement]:
    """Return the smallest element and its first index."""
    return reduce_min(xs), argmin(xs)
