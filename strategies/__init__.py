"""Hypothesis strategies for the inputs that kernels get wrong.

>>> from hypothesis import given
>>> @given(arrays("float32", "noncontiguous"))
... def test_copy(x):
...     assert x.copy().tobytes() == x.tobytes()
>>> test_copy()
"""

from typing import Any

from hypothesis import strategies as st
from numpy.typing import NDArray

from opconform.oracle.dialects import REFERENCE, find_signature
from opconform.oracle.dtypes import as_dtype
from opconform.oracle.tensors.array import Shape
from opconform.strategies.case import Case
from opconform.strategies.float8.sampling import draw_float8_cases
from opconform.strategies.generation.case_generation import draw_cases, is_scenario_applicable
from opconform.strategies.generation.choice_source import HypothesisChoiceSource
from opconform.strategies.generation.context import DrawContext
from opconform.strategies.generation.layout_selection import draw_strided_array
from opconform.strategies.generation.sampling import get_weighted_dtypes
from opconform.strategies.inputs.memory_layouts import LAYOUT_KINDS, Layout, make_layout
from opconform.strategies.inputs.shapes import OMITTED, ShapeLimits, draw_axis
from opconform.strategies.program_generation.example import GeneratedProgram, programs
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario, ScenarioSpec, find_scenario

__all__ = [
    "Case",
    "GeneratedProgram",
    "Layout",
    "Scenario",
    "arrays",
    "axes",
    "cases",
    "layouts",
    "programs",
    "shapes",
    "values",
]

_NUMPY_LIMITS = ShapeLimits(max_rank=64)


def _find_generated_spec(scenario: str) -> ScenarioSpec:
    """Return the record of `scenario`, or raise ValueError if no strategy draws its inputs."""
    spec = SCENARIO_SPECS[find_scenario(scenario)]
    if not spec.is_generated:
        raise ValueError(
            f"scenario='{scenario}' has no strategy: its inputs are fixed and built on a backend"
        )
    return spec


def _to_shape(shape: int | Shape) -> Shape:
    return (shape,) if isinstance(shape, int) else tuple(shape)


@st.composite
def shapes(draw: st.DrawFn, scenario: str = "basic") -> Shape:
    """Generate the shapes of `scenario`."""
    return _find_generated_spec(scenario).draw_shape(HypothesisChoiceSource(draw), _NUMPY_LIMITS)


@st.composite
def axes(draw: st.DrawFn, rank: int) -> int | tuple[int, ...] | None:
    """Generate valid axis arguments: None, an integer of either sign, or a tuple in any order."""
    if rank < 0:
        raise ValueError(f"rank={rank} must not be negative")
    axis = draw_axis(HypothesisChoiceSource(draw), rank)
    return None if axis is OMITTED else axis


@st.composite
def values(draw: st.DrawFn, dtype: Any, shape: Shape, scenario: str = "basic") -> NDArray[Any]:
    """Generate contiguous arrays. Under "special" they hold NaN, infinities, extremes and ties."""
    generate_array = _find_generated_spec(scenario).array_generator
    return generate_array(HypothesisChoiceSource(draw), as_dtype(dtype), _to_shape(shape)).numpy()


@st.composite
def layouts(draw: st.DrawFn, shape: Shape) -> Layout:
    """Generate memory layouts for `shape`. `Layout.view(array)` returns the strided array."""
    source = HypothesisChoiceSource(draw)
    return make_layout(source.random, source.choose(LAYOUT_KINDS), _to_shape(shape))


@st.composite
def arrays(draw: st.DrawFn, dtype: Any, scenario: str = "basic") -> NDArray[Any]:
    """Generate NumPy arrays with the shapes, values and layouts of `scenario`."""
    spec, source = _find_generated_spec(scenario), HypothesisChoiceSource(draw)
    shape = spec.draw_shape(source, _NUMPY_LIMITS)
    array = spec.array_generator(source, as_dtype(dtype), shape, along=range(len(shape)))
    return draw_strided_array(source, array, spec)


@st.composite
def cases(
    draw: st.DrawFn,
    op: str,
    scenario: str = "basic",
    *,
    dialect: str = REFERENCE,
    dtype: Any = None,
) -> Case:
    """Generate calls of `op` as the suite does, with every argument form that `dialect` has."""
    signature, scenario = find_signature(op, dialect), find_scenario(scenario)
    _find_generated_spec(scenario)
    if not is_scenario_applicable(signature, scenario):
        raise ValueError(f"{signature.op.name} has no {scenario} cases in the {dialect} dialect")
    source = HypothesisChoiceSource(draw)
    if scenario is Scenario.FLOAT8:
        dtype = source.choose(signature.float8_dtypes) if dtype is None else as_dtype(dtype)
        if not dtype.is_float8:
            raise ValueError(f"the float8 scenario needs a float8 dtype, got dtype={dtype}")
        return source.choose(draw_float8_cases(source, signature, dtype))
    if dtype is None:
        dtype = source.choose(get_weighted_dtypes(signature, scenario))
    else:
        dtype = as_dtype(dtype)
    return source.choose(draw_cases(DrawContext.create(source, signature, scenario, dtype)))
