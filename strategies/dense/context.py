"""The context in which one dense call is drawn."""

from dataclasses import dataclass
from math import sqrt

from opconform.oracle.dialects.signature import Limits, Signature
from opconform.oracle.dtypes import DType
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.inputs.dense_values import (
    draw_normal_array,
    get_deviation,
    get_offset_ratio,
)

_MAX_FACTOR_OFFSET = 8
"""A product does not cancel, so a larger offset would only make its terms equal."""


@dataclass(frozen=True)
class DenseContext:
    source: ChoiceSource
    signature: Signature
    dtype: DType
    length: int
    """The approximate number of terms of each result."""
    offset: float
    """See `DenseClass.offset`."""

    @property
    def limits(self) -> Limits:
        return self.signature.limits or Limits()

    def draw_rank(self, *ranks: int) -> int:
        """Return one of `ranks`, or one that a kernel's limits allow."""
        allowed = self.limits.ranks or ranks
        return self.source.choose([rank for rank in ranks if rank in allowed] or [max(allowed)])

    def draw_count(self, element_budget: int, minimum: int, maximum: int) -> int:
        """Return a number of slices that have about `element_budget` elements together."""
        count = min(max(element_budget // self.length, minimum), maximum)
        return count + self.source.draw_index(2)

    def draw_presence(self, name: str) -> bool:
        """Return whether to pass the optional operand `name`."""
        limits, positional = self.limits, self.signature.op.positional
        if name in limits.omitted or name in self.signature.rule.without:
            return False
        # A kernel may take its operands by position, so none is skipped.
        return bool(self.signature.limits and name in positional) or not self.source.draw_one_in(3)

    def draw_normal(self, shape: Shape, mean: float = 0, deviation: float = 1) -> Array:
        return draw_normal_array(self.source.numpy_random, self.dtype, shape, mean, deviation)

    def draw_terms(self, shape: Shape, max_offset: float = float("inf")) -> Array:
        """Return the values of an operand that the op reduces."""
        domain = self.signature.op.domain
        if domain == "near one":
            return self.draw_normal(shape, 1, 2 / sqrt(self.length))
        ratio = min(get_offset_ratio(self.offset, self.dtype, self.length), max_offset)
        deviation = get_deviation(self.dtype, ratio, self.length)
        return self.draw_normal(shape, ratio * deviation, deviation)

    def draw_factors(self, shape: Shape) -> Array:
        """Return the values of an operand of a sum of products."""
        return self.draw_terms(shape, _MAX_FACTOR_OFFSET)
