"""Sampling the calls of a `jvp` or `second-order` cell.

The calls cycle through every pair of a mode and a variant, so that a fault at a degenerate point
in one mode is met on every seed.
"""

from collections.abc import Collection, Iterator
from itertools import cycle, islice
from random import Random

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType
from opconform.oracle.evaluation.call import Call
from opconform.oracle.modes import Mode
from opconform.strategies.case import Case
from opconform.strategies.generation.case_generation import draw_cases
from opconform.strategies.generation.choice_source import SeededChoiceSource
from opconform.strategies.generation.context import DrawContext
from opconform.strategies.generation.derivative_design import DerivativeDesign, Point
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario

_Variant = tuple[Scenario, Point]
_VARIANTS: tuple[_Variant, ...] = (
    (Scenario.BASIC, Point.ORDINARY),
    (Scenario.BASIC, Point.ONE_ZERO),
    (Scenario.BASIC, Point.REPEATED),
    (Scenario.SIZE1, Point.ORDINARY),
    (Scenario.EMPTY, Point.ORDINARY),
    (Scenario.BASIC, Point.WIDE),
    (Scenario.BASIC, Point.MANY_ZEROS),
    (Scenario.BASIC, Point.ORDINARY),
    (Scenario.SIZE1, Point.ONE_ZERO),
    (Scenario.BASIC, Point.ORDINARY),
    (Scenario.BASIC, Point.ORDINARY),
)
"""The shape scenario and the class of point of each call, most productive first. Their number
is prime, so that the cycle of dtypes does not repeat with it."""
_MIN_SIZE = 3
"""With fewer elements, most mixed second derivatives are absent."""
_MAX_DRAW_ATTEMPTS = 6
_CALLS_PER_COMPILE_SECOND = 500


def _get_max_size(call: Call) -> int:
    return max((array.flat.size for _, array in call.iter_arrays()), default=0)


def _draw_fills(
    signature: Signature,
    dtype: DType,
    shape_scenario: Scenario,
    designs: list[DerivativeDesign],
    random: Random,
) -> list[list[Case]]:
    """Return one call with the elements of each of `designs`. Redraw a call that is too small."""

    def draw_fill(structure_seed: int, fill_index: int) -> list[Case]:
        source, design = SeededChoiceSource(structure_seed, fill_index), designs[fill_index]
        return draw_cases(
            DrawContext(source, signature, Scenario.GRADIENT, dtype, shape_scenario, design)
        )

    for _ in range(_MAX_DRAW_ATTEMPTS):
        first = draw_fill(structure_seed := random.getrandbits(63), 0)
        call = first[0].call
        if call.gradient and (
            shape_scenario is not Scenario.BASIC or _get_max_size(call) >= _MIN_SIZE
        ):
            break
    fills = [first, *(draw_fill(structure_seed, index) for index in range(1, len(designs)))]
    return [cases for cases in fills if cases[0].call.gradient]


def _iter_dtypes(dtypes: list[DType], random: Random) -> Iterator[DType]:
    """Yield the dtype of each call in one mode.

    The first call at each class of point is in the most precise real dtype, whose bounds cannot
    hide a fault. The other calls cycle through all dtypes.
    """
    most_precise = max(dtypes, key=lambda dtype: (dtype.real is dtype, dtype.precision))
    others = [dtype for dtype in dtypes if dtype is not most_precise]
    remaining = cycle([*random.sample(others, len(others)), most_precise])
    points_seen = set()
    for _, point in _VARIANTS:
        yield next(remaining) if point in points_seen else most_precise
        points_seen.add(point)
    yield from remaining


def sample_derivative_calls(
    signature: Signature,
    scenario: Scenario,
    key: str,
    count: int,
    compile_seconds: float,
    required_dtypes: Collection[str],
) -> list[list[Case]]:
    """Return about `count` calls, and at least one in each mode. `key` seeds the choices.

    A backend that takes `compile_seconds` for each new call gets fewer distinct calls, each at
    every class of point. Each dtype named in `required_dtypes` gets ordinary calls in each mode.
    """
    modes, random = SCENARIO_SPECS[scenario].modes, Random(key)
    dtypes = [dtype for dtype in signature.accepts if dtype.is_floating]
    count = round(count / (1 + _CALLS_PER_COMPILE_SECOND * compile_seconds))
    round_count = max(round(count / len(modes)), 1)

    def draw_calls(mode: Mode, dtype: DType, variant: _Variant, random: Random) -> list[list[Case]]:
        shape_scenario, point = variant
        points = [Point.ORDINARY, *Point, *Point] if compile_seconds else [point]
        if shape_scenario is Scenario.EMPTY:
            points = points[:1]
        designs = [DerivativeDesign(scenario, mode, point) for point in points]
        calls = _draw_fills(signature, dtype, shape_scenario, designs, random)
        # Derivative formulas call kernels that other scenarios try in every layout.
        strided_count = 0 if compile_seconds else 1
        return [
            [first, *random.sample(others, min(strided_count, len(others)))]
            for first, *others in calls
        ]

    calls = []
    for mode in modes:
        rounds = zip(_iter_dtypes(dtypes, random), cycle(_VARIANTS))
        for dtype, variant in islice(rounds, 1 if compile_seconds else round_count):
            # If all modes have the same shapes, they share most of their compiled primitives.
            calls += draw_calls(mode, dtype, variant, Random(key) if compile_seconds else random)
    if compile_seconds:  # those calls had every class of point, so the others vary shape and dtype
        for _ in range(max(count - len(modes), min(count, 1))):
            shape_scenario = random.choice((Scenario.BASIC, Scenario.SIZE1, Scenario.EMPTY))
            mode, dtype = random.choice(modes), random.choice(dtypes)
            calls += draw_calls(mode, dtype, (shape_scenario, Point.ORDINARY), random)
    for dtype in dtypes:
        if dtype.name in required_dtypes:
            # Each dtype has a separate key, so that selecting one changes no case of another.
            dtype_random = Random(f"{key} {dtype.name}")
            calls += [
                cases
                for mode in modes
                for cases in draw_calls(mode, dtype, _VARIANTS[0], dtype_random)
            ]
    return calls
