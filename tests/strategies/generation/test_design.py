"""What the covering design of a cell has on every seed, judged from the cases themselves."""

from itertools import product

import numpy as np
import pytest

from opconform.oracle.dialects import find_signature
from opconform.oracle.dialects.overlap import SAME
from opconform.oracle.dtypes import float32, int8
from opconform.oracle.evaluation.call import Call, Gradient
from opconform.oracle.tensors.array import Array
from opconform.strategies import Scenario
from opconform.strategies.generation.cell_sampling import sample_cell
from opconform.strategies.generation.factors import measure_levels
from opconform.strategies.generation.levels import format_level


def sample_cases(op, scenario, seed, strength, dialect="torch"):
    with np.errstate(all="ignore"):
        sample = sample_cell(find_signature(op, dialect), Scenario(scenario), seed, 0, strength)
    return sample.design, [case for cases in sample.design.calls for case in cases]


def make_array(dtype, *shape):
    return Array.from_numpy(np.zeros(shape, dtype.numpy))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (
            Call("sum", {"x": make_array(int8, 0, 3, 200), "axis": (-1, 0)}),
            "dtype class=integer; rank=3; empty axis=first; long axis=last; length=129 to 1024; "
            "form(axis)=tuple, separated; order(axis)=unsorted; sign(axis)=negative; "
            "slice length=0; slice count=2 to 15; option(keepdims)=omitted",
        ),
        (
            Call(
                "multiply",
                {"x1": make_array(float32, 0, 2), "x2": make_array(float32, 1, 2)},
                gradient=Gradient(("x2",)),
            ),
            "operand(x1)=empty; operand(x2)=broadcast from 1 to 0; "
            "gradient(x1)=not requested; gradient(x2)=requested",
        ),
    ],
)
def test_levels_are_measured_from_the_call(call, expected):
    levels = measure_levels(find_signature(call.op, "torch"), call)
    assert set(expected.split("; ")) <= set(map(format_level, levels))


@pytest.mark.parametrize("op", ["multiply", "divide", "maximum"])
def test_quick_differentiates_each_operand_that_is_broadcast_from_1_to_0(op):
    for seed in (0, 20270102):
        _, cases = sample_cases(op, "gradient", seed, strength=1)
        broadcast_names = {
            name
            for call in (case.call for case in cases if case.call.gradient)
            for name, array in call.iter_arrays(call.gradient.inputs)
            if array.flat.size and any(0 in other.shape for _, other in call.iter_arrays())
            if 1 in array.shape
        }
        assert broadcast_names == {"x1", "x2"}


def test_the_standard_design_pairs_each_dtype_with_each_rank_and_keepdims():
    dtypes = find_signature("sum", "array-api").accepts
    _, cases = sample_cases("sum", "basic", 7, strength=2, dialect="array-api")
    arguments = [case.call.args for case in cases]
    ranks = {(args["x"].dtype, min(len(args["x"].shape), 4)) for args in arguments}
    keepdims = {(args["x"].dtype, args.get("keepdims")) for args in arguments}
    assert ranks == set(product(dtypes, (1, 2, 3, 4)))
    assert keepdims == set(product(dtypes, (None, False, True)))


def test_the_seed_changes_the_cases_and_not_the_requirements():
    def describe(seed):
        design, cases = sample_cases("cumulative_sum", "size1", seed, strength=2)
        required = {frozenset(design.levels[n] for n in numbers) for numbers in design.required}
        return required, [(case.call.args["x"].flat.tobytes(), case.layouts) for case in cases]

    (required, cases), (other_required, other_cases) = describe(1), describe(2)
    assert describe(1) == (required, cases)
    assert required == other_required
    assert cases != other_cases


def test_the_thorough_design_has_triples_of_dtype_class_rank_and_empty_axis():
    _, cases = sample_cases("exp", "empty", 3, strength=3, dialect="array-api")
    arrays = [case.call.args["x"] for case in cases]
    triples = {(x.dtype.kind, x.shape.index(0)) for x in arrays if len(x.shape) == 3}
    assert triples == set(product({x.dtype.kind for x in arrays}, range(3)))


def test_the_standard_design_sorts_a_long_slice_in_each_dtype():
    _, cases = sample_cases("sort", "large", 11, strength=2, dialect="array-api")
    long_arrays = [
        args["x"]
        for args in (case.call.args for case in cases)
        if args["x"].shape[args.get("axis", -1)] > 4096
    ]
    assert {x.dtype for x in long_arrays} == set(find_signature("sort", "array-api").accepts)
    # An operand that can be broadcast offers one more layout, but no fault of order shows in it.
    assert sum(np.ptp(x.flat) == 0 for x in long_arrays) < len(long_arrays) / 3


def test_the_standard_design_overwrites_each_operand():
    _, cases = sample_cases("addcmul", "out", 0, strength=2)
    destinations = {case.call.out for case in cases if case.call.out}
    assert {out.overlapped for out in destinations if out.overlap == SAME} == {0, 1, 2}


def test_a_selected_dtype_keeps_its_cases_and_gets_each_pair_of_levels():
    def list_arguments(*required_dtypes):
        signature = find_signature("sum", "array-api")
        sample = sample_cell(signature, Scenario.SIZE1, 5, 0, 2, required_dtypes=required_dtypes)
        arguments = [cases[0].call.args for cases in sample.calls]
        return [
            (args["x"].shape, args.get("axis"), args.get("keepdims"))
            for args in arguments
            if args["x"].dtype is int8
        ]

    selected = list_arguments("int8")
    assert set(list_arguments()) < set(selected)
    pairs = {(min(len(shape), 4), keepdims) for shape, _, keepdims in selected}
    assert pairs == set(product(range(5), (None, False, True)))
