"""What one call of the `jvp` or `second-order` scenario varies: its mode and its kind of point."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dtypes import DType, float16
from opconform.oracle.modes import Mode
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.inputs.elements import draw_array
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario, ScenarioSpec


class Point(StrEnum):
    """A class of operand values. All but the first make some derivative formulas degenerate."""

    ORDINARY = "ordinary"
    ONE_ZERO = "one zero"
    """One element is 0, or a matrix is singular."""
    REPEATED = "repeated"
    """Elements, singular values or eigenvalues are equal."""
    WIDE = "wide"
    """Exponentials of the elements, and of their differences, overflow and underflow."""
    MANY_ZEROS = "many zeros"


def _limit_magnitudes(values: NDArray[Any]) -> NDArray[Any]:
    """Scale each number by a power of 2 into [1/8, 8), where its fourth power is normal in float16.

    Correct formulas for a derivative differ in which such powers they form.
    """
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(fractions, exponents.clip(-2, 3)))


def _draw_point_array(
    point: Point, source: ChoiceSource, dtype: DType, shape: Shape, **options: Any
) -> Array:
    """Return an array of the class `point`. `options` are those of `draw_array`."""
    array = draw_array(source, dtype, shape, repeat_values=False, **options)
    count, random = array.flat.size, source.numpy_random
    if dtype is float16:
        array = replace(array, flat=_limit_magnitudes(array.flat))
    if point is Point.ORDINARY or not (dtype.is_floating and count):
        return array
    values = np.where(np.isfinite(array.flat) & (array.flat != 0), array.flat, 1.5)
    if point is Point.ONE_ZERO:
        values[source.random.randrange(count)] = 0
    elif point is Point.MANY_ZEROS:
        values[random.random(count) < source.random.choice((0.4, 0.7, 1))] = 0
    elif point is Point.REPEATED:
        pool = source.random.choice((values[:1], values[:2], np.array([1, -1, 2])))
        values = random.choice(pool, count)
    elif dtype is not float16:
        scale = source.random.choice((0.3, 1.5)) * np.log(dtype.max_value)
        values = values / abs(values) * scale * (0.25 + random.random(count))
    return Array(dtype, shape, values.astype(dtype.numpy))


@dataclass(frozen=True)
class DerivativeDesign:
    scenario: Scenario
    mode: Mode
    point: Point

    @staticmethod
    def draw(source: ChoiceSource, scenario: Scenario) -> "DerivativeDesign":
        mode = source.choose(SCENARIO_SPECS[scenario].modes)
        return DerivativeDesign(scenario, mode, source.choose((Point.ORDINARY, *Point)))

    @cached_property
    def spec(self) -> ScenarioSpec:
        """The scenario's specification, with a generator of arrays of the class `point`."""
        generator = partial(_draw_point_array, self.point)
        return replace(SCENARIO_SPECS[self.scenario], array_generator=generator)
