"""Cumulative reductions along one axis."""

from collections.abc import Sequence

from opconform.oracle.dtypes import FLOATING, NUMERIC
from opconform.oracle.families.declaration import scan
from opconform.oracle.folds import cumulative_products, cumulative_sums
from opconform.oracle.functions import cumulative_log_sum_exp
from opconform.oracle.registry import TORCH, Flag, Result
from opconform.oracle.scalar.bounded import Scalar, to_scalar


@scan(NUMERIC, Result.WIDENED, since="2023.12")
def cumulative_sum(xs: Sequence[Scalar], *, include_initial: Flag = False) -> list[Scalar]:
    """Return the sum of each prefix."""
    return cumulative_sums([to_scalar(0), *xs] if include_initial else xs)


@scan(NUMERIC, Result.WIDENED, domain="near one", since="2024.12")
def cumulative_prod(xs: Sequence[Scalar], *, include_initial: Flag = False) -> list[Scalar]:
    """Return the product of each prefix."""
    return cumulative_products([to_scalar(1), *xs] if include_initial else xs)


@scan(FLOATING, Result.FLOATING, dialects=TORCH, periodic=True)
def logcumsumexp(xs: Sequence[Scalar]) -> list[Scalar]:
    """Return the logsumexp of each prefix."""
    return cumulative_log_sum_exp(xs)
