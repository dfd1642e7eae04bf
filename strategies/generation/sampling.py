"""Sampling the calls of one cell as a function of the seed, and of nothing else.

Hypothesis' own generation mixes in constants from whichever modules are imported, and spends many
examples on mutations of earlier ones. So the strategies here draw a `random.Random` from another
strategy, and make every choice with it. The suite passes `st.just(Random(key))`. With
`st.randoms()`, Hypothesis makes the choices itself.
"""

from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from functools import partial
from random import Random
from typing import Any, TypeVar

from hypothesis import Verbosity, given, settings
from hypothesis import strategies as st

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, float32, float64, int64
from opconform.oracle.errors import Invalid
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.traits import DEFAULT_TRAITS
from opconform.strategies.case import Case, get_first_operand
from opconform.strategies.dense.calls import get_dense_dtypes, sample_dense_calls
from opconform.strategies.enumerated import enumerate_calls
from opconform.strategies.enumerated.special import SWEPT_OPS, sweep_derivatives
from opconform.strategies.float8.sampling import sample_float8_calls
from opconform.strategies.generation.case_generation import draw_cases
from opconform.strategies.generation.choice_source import (
    MAX_SEED,
    PackedChoiceSource,
    SeededChoiceSource,
)
from opconform.strategies.generation.context import DrawContext
from opconform.strategies.generation.derivative_sampling import sample_derivative_calls
from opconform.strategies.generation.follow_up_calls import add_follow_up_call
from opconform.strategies.generation.registry import get_op_strategy
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario

T = TypeVar("T")

Calls = list[list[Case]]
"""Each call is a list of cases, one per memory layout."""

_MAX_BATCH_SIZE = 20
"""The number of calls that share one `PackedChoiceSource`, unless an op has more dtypes."""
_CALLS_PER_COMPILE_SECOND = 500
"""How many calls cost as much as one second of compilation."""
_MAX_FILL_COUNT = 12
"""How many sets of elements one compiled call is run with."""
_MIN_DTYPE_COUNT = 6
_MAX_ATTEMPTS = 16
"""Extra draws for a required dtype that has no check. Some scenarios have no valid call in it."""

_pending_draw: ContextVar[tuple[st.SearchStrategy[Any], list[Any]]] = ContextVar("pending_draw")
"""The strategy that `_collect_pending_example` draws from, and the list that receives it."""


@st.composite
def _pending_examples(draw: st.DrawFn) -> None:
    strategy, examples = _pending_draw.get()
    examples.append(draw(strategy))


# Hypothesis derandomizes by default where `CI` is set. It then parses every imported module for
# constants, and caches them in the working directory.
@settings(database=None, deadline=None, derandomize=False, verbosity=Verbosity.quiet)
@given(_pending_examples())
def _collect_pending_example(_: None) -> None:
    """Do nothing: drawing the argument stores the example."""


def run_strategy(strategy: st.SearchStrategy[T]) -> T:
    """Return the one example of a strategy that leaves no choice to Hypothesis.

    `fuzz_one_input` runs a test once, without the search engine. One test function serves all
    strategies, because decorating a new one would double the overhead per cell.
    """
    examples: list[T] = []
    token = _pending_draw.set((strategy, examples))
    try:
        _collect_pending_example.hypothesis.fuzz_one_input(b"")  # type: ignore[attr-defined]
    finally:
        _pending_draw.reset(token)
    return examples[0]


@st.composite
def call_batches(
    draw: st.DrawFn,
    signature: Signature,
    scenario: Scenario,
    dtypes: Sequence[DType],
    randoms: st.SearchStrategy[Random],
    batch_count: int = 1,
) -> Calls:
    """Generate `batch_count` calls for each of `dtypes`, some with a follow-up call."""
    random, calls = draw(randoms), []
    for _ in range(batch_count):
        source = PackedChoiceSource(random)
        for dtype in dtypes:
            context = DrawContext.create(source, signature, scenario, dtype)
            calls += add_follow_up_call(context, draw_cases(context))
    return calls


@st.composite
def refilled_calls(
    draw: st.DrawFn,
    signature: Signature,
    scenario: Scenario,
    dtypes: Sequence[DType],
    randoms: st.SearchStrategy[Random],
    fill_count: int,
) -> Calls:
    """Generate one call in one layout for each of `dtypes`, with `fill_count` sets of elements."""

    def draw_filled_cases(dtype: DType, structure_seed: int, fill_index: int) -> list[Case]:
        source = SeededChoiceSource(structure_seed, fill_index)
        return draw_cases(DrawContext.create(source, signature, scenario, dtype))

    random, calls = Random(draw(randoms).randint(0, MAX_SEED)), []
    for dtype in dtypes:
        seeds = [random.getrandbits(63) for _ in range(5)]
        # A call without a verdict is not worth compiling.
        useful_seeds = (
            seed for seed in seeds if _has_verdict(signature, draw_filled_cases(dtype, seed, 0)[0])
        )
        structure_seed, layout_fraction = next(useful_seeds, seeds[0]), random.random()
        for fill_index in range(fill_count):
            cases = draw_filled_cases(dtype, structure_seed, fill_index)
            calls.append([cases[int(layout_fraction * len(cases))]])
            if not any(array.flat.size for _, array in cases[0].call.iter_arrays()):
                break
    return calls


def _has_verdict(signature: Signature, case: Case) -> bool:
    """Return whether the outcome of `case` counts as a check: neither unspecified nor vacuous."""
    expectation = compute_expectation(signature, case.call, DEFAULT_TRAITS)
    return isinstance(expectation.call_error, Invalid) or (
        not expectation.call_error and expectation.is_informative
    )


def _has_check_in_dtype(signature: Signature, calls: Calls, dtype: DType) -> bool:
    return any(
        get_first_operand(signature, case.call).dtype is dtype and _has_verdict(signature, case)
        for case, *_ in calls
    )


def get_weighted_dtypes(signature: Signature, scenario: Scenario) -> list[DType]:
    """Return the dtypes of an op, with repeats of those in which `scenario` finds more faults."""
    if scenario is Scenario.DENSE:
        return get_dense_dtypes(signature)
    floating_dtypes = [dtype for dtype in signature.accepts if dtype.is_floating]
    if scenario is Scenario.GRADIENT or SCENARIO_SPECS[scenario].modes:
        return floating_dtypes
    dtypes = [*signature.accepts, *floating_dtypes]
    if scenario in (Scenario.SPECIAL, Scenario.LARGE):
        # The real dtypes have most of the special values, and most of the tuned kernels.
        dtypes += [dtype for dtype in floating_dtypes if dtype.real is dtype and not dtype.is_half]
    if scenario is Scenario.SPECIAL and int64 in signature.accepts:
        dtypes.append(int64)  # Only 64-bit integers lose digits in a conversion to float64.
    return dtypes


def _select_batch_dtypes(
    signature: Signature,
    scenario: Scenario,
    count: int,
    random: Random,
    required_dtypes: Collection[str],
) -> list[DType]:
    """Return the dtype of each call of one batch, for a cell of about `count` calls."""
    weighted_dtypes = get_weighted_dtypes(signature, scenario)
    dtypes = list(dict.fromkeys(weighted_dtypes))
    if count >= len(dtypes):
        repeat_count = max(min(count, _MAX_BATCH_SIZE) // len(weighted_dtypes), 1)
        return (weighted_dtypes * repeat_count)[:count]
    # The enumerated calls of an elementwise op cover each dtype.
    is_enumerated = signature.op.family is ELEMENTWISE and scenario is not Scenario.BASIC
    if is_enumerated or not SCENARIO_SPECS[scenario].needs_every_dtype:
        random.shuffle(dtypes)
        dtypes.sort(key=lambda dtype: dtype not in (float32, float64))
        kept_count = max(count, _MIN_DTYPE_COUNT)
        dtypes[kept_count:] = [
            dtype for dtype in dtypes[kept_count:] if dtype.name in required_dtypes
        ]
    return dtypes


def get_fill_count(scenario: Scenario, call_count: int) -> int:
    """Return the number of sets of elements for a compiled call that stands for `call_count`."""
    max_fill_count = _MAX_FILL_COUNT // 4 if scenario is Scenario.LARGE else _MAX_FILL_COUNT
    return max(min(call_count, max_fill_count), 1)


def sample_calls(
    signature: Signature,
    scenario: Scenario,
    seed: int,
    count: int,
    enumerated_fraction: float = 0,
    compile_seconds: float = 0,
    required_dtypes: Collection[str] = (),
    design_calls: Sequence[list[Case]] = (),
) -> Calls:
    """Return `design_calls`, about `count` random calls, and a fraction of the enumerated calls.

    In a scenario that does not need every dtype, a small `count` may skip some. Each dtype named in
    `required_dtypes` gets a call with a verdict, whatever the count.

    A backend that takes `compile_seconds` for each new call gets fewer distinct calls, in only some
    dtypes, each with several sets of elements.
    """
    key = f"{seed} {signature.op.name} {scenario}"
    if scenario is Scenario.FLOAT8:
        return sample_float8_calls(
            signature, Random(key), count, enumerated_fraction, compiles=bool(compile_seconds)
        )
    if scenario is Scenario.DENSE:
        return sample_dense_calls(signature, seed, count, compile_seconds, required_dtypes)
    if SCENARIO_SPECS[scenario].modes:
        sweeps = [
            [Case(call)] for call in sweep_derivatives(signature, scenario) if enumerated_fraction
        ]
        if sweeps and compile_seconds and not required_dtypes:
            return sweeps  # They have one shape, so their compiled primitives are reused.
        return sweeps + sample_derivative_calls(
            signature, scenario, key, count, compile_seconds, required_dtypes
        )
    relative_call_cost = 1 + _CALLS_PER_COMPILE_SECOND * compile_seconds
    if relative_call_cost > 100:
        enumerated_fraction = 0
    elif scenario is not Scenario.SPECIAL and signature.op.name not in SWEPT_OPS:
        # Special values and sweeps share a few kernels, whereas each pair of dtypes needs another.
        enumerated_fraction /= relative_call_cost
    enumerated_calls = [
        [Case(call)]
        for call in enumerate_calls(signature, scenario, enumerated_fraction, Random(key))
    ]
    op_strategy = get_op_strategy(signature.op)
    if op_strategy and op_strategy.enumerate_all and enumerated_calls:
        return enumerated_calls

    weighted_dtypes, randoms = get_weighted_dtypes(signature, scenario), st.just(Random(key))
    make_strategy: Callable[..., st.SearchStrategy[Calls]]
    if compile_seconds:
        kernel_count = max(round(count / relative_call_cost), 2 if count > 100 else 1)
        shuffled_dtypes = Random(key).sample(weighted_dtypes, len(weighted_dtypes))
        fill_count = get_fill_count(scenario, count // kernel_count)
        make_strategy = partial(refilled_calls, signature, scenario, fill_count=fill_count)
        strategy = make_strategy((shuffled_dtypes * kernel_count)[:kernel_count], randoms)
    elif design_calls:  # They have every dtype.
        make_strategy = partial(call_batches, signature, scenario)
        strategy = make_strategy(Random(key).choices(weighted_dtypes, k=count), randoms)
    else:
        dtypes = _select_batch_dtypes(signature, scenario, count, Random(key), required_dtypes)
        make_strategy = partial(call_batches, signature, scenario)
        strategy = make_strategy(dtypes, randoms, max(round(count / len(dtypes)), 1))
    random_calls = run_strategy(strategy) if count or not design_calls else []
    calls = [*design_calls, *random_calls, *enumerated_calls]

    for dtype in dict.fromkeys(weighted_dtypes):
        if dtype.name in required_dtypes and not _has_check_in_dtype(signature, calls, dtype):
            for attempt in range(_MAX_ATTEMPTS):
                # Each dtype has a separate key, so that selecting one changes no case of another.
                randoms = st.just(Random(f"{key} {dtype.name} {attempt}"))
                extra_calls = run_strategy(make_strategy([dtype], randoms))
                if _has_check_in_dtype(signature, extra_calls, dtype):
                    calls += extra_calls
                    break
    return calls
