"""The op families, and for each the decorator that registers a formula as an op."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

from opconform.oracle.dtypes import DTypes
from opconform.oracle.families.application import (
    apply_elementwise,
    apply_quantiles,
    apply_reduction,
    apply_scan,
    apply_to_tensors,
)
from opconform.oracle.registry import FORMULAS, Family, Op, Result

F = TypeVar("F", bound=Callable[..., Any])


_REDUCTION_PARAMETERS = {"axis": None, "keepdims": False}

ELEMENTWISE = Family("elementwise", apply_elementwise)
REDUCTION = Family("reduction", apply_reduction, _REDUCTION_PARAMETERS)
QUANTILE = Family("quantile", apply_quantiles, _REDUCTION_PARAMETERS)
SCAN = Family("scan", apply_scan, {"axis": None})
SLICEWISE = Family("slicewise", apply_scan, {"axis": -1})
HISTOGRAM = Family("histogram", apply_to_tensors)
POOLING = Family("pooling", apply_to_tensors)
LAYER = Family("layer", apply_to_tensors)
CONVOLUTION = Family("convolution", apply_to_tensors)
NORMALIZATION = Family("normalization", apply_to_tensors)
RESAMPLING = Family("resampling", apply_to_tensors)
SCATTER = Family("scatter", apply_to_tensors)
LOSS = Family("loss", apply_to_tensors)
RANDOM = Family("random", apply_to_tensors)
CREATION = Family("creation", apply_to_tensors, exact=True)
RANGE = Family("range", apply_to_tensors)
MANIPULATION = Family("manipulation", apply_to_tensors, exact=True)
INDEXING = Family("indexing", apply_to_tensors, exact=True)
SEARCHING = Family("searching", apply_to_tensors)
PRODUCT = Family("product", apply_to_tensors)
LINALG = Family("linalg", apply_to_tensors)
FFT = Family("fft", apply_to_tensors)
QUERY = Family("query", apply_to_tensors)
"""Its formulas receive their arguments unconverted, and return Python values, not arrays."""
FOREACH = Family("foreach", apply_to_tensors)
"""Its calls are split into calls of another op before any formula is applied."""


class OpDecorator(Protocol):
    def __call__(
        self, dtypes: DTypes, *results: Result, name: str = "", **properties: Any
    ) -> Callable[[F], F]:
        """Register the decorated formula as an op. `properties` are further fields of `Op`."""


def make_op_decorator(family: Family) -> OpDecorator:
    """Return the decorator for ops of `family`. An op's default name is that of its formula."""

    def decorator(
        dtypes: DTypes, *results: Result, name: str = "", **properties: Any
    ) -> Callable[[F], F]:
        def register(formula: F) -> F:
            key = name or formula.__name__.rstrip("_")
            FORMULAS[key] = Op(
                key, family, formula, dtypes, results or (Result.SAME,), **properties
            )
            return formula

        return register

    return decorator


elementwise = make_op_decorator(ELEMENTWISE)
reduction = make_op_decorator(REDUCTION)
quantiles = make_op_decorator(QUANTILE)
scan = make_op_decorator(SCAN)
slicewise = make_op_decorator(SLICEWISE)
histogram_op = make_op_decorator(HISTOGRAM)
pooling = make_op_decorator(POOLING)
layer = make_op_decorator(LAYER)
convolution_op = make_op_decorator(CONVOLUTION)
normalization_op = make_op_decorator(NORMALIZATION)
resampling = make_op_decorator(RESAMPLING)
scatter_op = make_op_decorator(SCATTER)
loss = make_op_decorator(LOSS)
random_op = make_op_decorator(RANDOM)
creation = make_op_decorator(CREATION)
range_op = make_op_decorator(RANGE)
manipulation = make_op_decorator(MANIPULATION)
indexing = make_op_decorator(INDEXING)
searching = make_op_decorator(SEARCHING)
contraction = make_op_decorator(PRODUCT)
linalg = make_op_decorator(LINALG)
fft_op = make_op_decorator(FFT)
query = make_op_decorator(QUERY)


def bind_first_argument(formula: Callable[..., Any], first: Any) -> Callable[..., Any]:
    """Return `formula` with its first argument bound, and with the same docstring."""
    bound = partial(formula, first)
    bound.__doc__ = formula.__doc__
    return bound


def register_for_each_rank(
    decorator: OpDecorator,
    formula: Callable[..., Any],
    dtypes: DTypes,
    *results: Result,
    **properties: Any,
) -> None:
    """Register name1d, name2d and name3d, for a formula that first takes the spatial rank."""
    for rank in (1, 2, 3):
        decorator(dtypes, *results, name=f"{formula.__name__}{rank}d", **properties)(
            bind_first_argument(formula, rank)
        )


def register_alias(name: str, of: str, **properties: Any) -> None:
    """Register `name` as an alias of the op `of`. An alias gets fewer calls."""
    FORMULAS[name] = replace(
        FORMULAS[of], **{"name": name, "alias_of": of, "call_count_factor": 0.4, **properties}
    )
