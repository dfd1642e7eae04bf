"""What the strategies of particular ops and families cover."""

import sys
from collections import Counter
from itertools import product
from math import prod

import pytest

from opconform.oracle.dialects import DIALECTS, find_signature
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.ops import OPS
from opconform.oracle.traits import Traits
from opconform.strategies import Scenario
from opconform.strategies.generation.case_generation import draw_cases, is_scenario_applicable
from opconform.strategies.generation.choice_source import SeededChoiceSource
from opconform.strategies.generation.context import DrawContext
from opconform.strategies.generation.registry import get_op_strategy
from opconform.strategies.ops.generic import FAMILY_GENERATORS


def test_every_op_has_a_strategy():
    assert [
        name
        for name, op in OPS.items()
        if not (get_op_strategy(op) or op.family in FAMILY_GENERATORS)
    ] == []


def classify_axis(call):
    axis = call.args.get("axis", "omitted")
    if isinstance(axis, tuple):
        return "empty" if not axis else "sorted" if list(axis) == sorted(axis) else "unsorted"
    return ("negative" if axis < 0 else "single") if isinstance(axis, int) else axis


@pytest.mark.parametrize("dialect", ["array-api", "numpy", "torch"])
def test_every_axis_form_is_tried_with_and_without_keepdims(dialect, sample_cell):
    calls = [cases[0].call for cases in sample_cell("var", dialect, "basic", count=400)]
    actual = {(classify_axis(call), call.args.get("keepdims", False)) for call in calls}
    forms = ("omitted", None, "single", "negative", "empty", "sorted", "unsorted")
    assert actual == set(product(forms, (False, True)))


def test_the_edge_shapes_of_a_reduction_are_tried(sample_cell):
    signature, counts = find_signature("sum", "torch"), Counter()
    for scenario in ("empty", "size1"):
        for case, *_ in sample_cell("sum", "torch", scenario, count=400):
            shape = case.call.args["x"].shape
            reduced_extents = [
                shape[axis] for axis in signature.resolve_axes(case.call.args, len(shape))
            ]
            counts["0-d"] += not shape
            counts["rank over 64"] += len(shape) > 64
            counts["empty axis reduced"] += 0 in reduced_extents
            counts["empty axis kept"] += 0 in shape and 0 not in reduced_extents
            counts["dtype="] += "dtype" in case.call.args
    assert min(counts.values()) >= 5, counts


@pytest.mark.parametrize("op", ["bmm", "matmul", "linalg.inv", "max_pool2d", "conv1d"])
def test_a_batch_beyond_the_grid_limit_of_a_gpu_is_tried(op, sample_cell):
    calls = [cases[0].call for cases in sample_cell(op, "torch", "large")]
    assert any(
        max(array.shape[:2], default=0) > 65535 for call in calls for _, array in call.iter_arrays()
    )


@pytest.mark.slow
def test_the_items_of_a_large_batch_and_of_its_result_stay_tiny(monkeypatch):
    """Otherwise the oracle may need gigabytes. The test substitutes a small batch size."""
    batch_size, batched_ops, oversized = 11, set(), set()
    get_op_strategy(OPS["bmm"])  # Imports the modules that are patched below.
    for name, module in list(sys.modules.items()):
        if name.startswith("opconform.strategies.") and hasattr(module, "LARGE_BATCH_SIZE"):
            monkeypatch.setattr(module, "LARGE_BATCH_SIZE", batch_size)

    def force_large_batch(context):
        batched_ops.add(context.signature.op.name)
        return True

    monkeypatch.setattr(DrawContext, "draw_use_large_batch", force_large_batch)
    for (op, signature), seed in product(DIALECTS["torch"].items(), range(25)):
        # The first seed shows which ops have a batch.
        if op in batched_ops or (seed == 0 and is_scenario_applicable(signature, Scenario.LARGE)):
            source = SeededChoiceSource(seed, 0)
            context = DrawContext.create(source, signature, Scenario.LARGE, signature.accepts[0])
            call = draw_cases(context)[0].call
            shapes = [array.shape for _, array in call.iter_arrays()]
            if op in batched_ops and any(batch_size in shape for shape in shapes):
                outputs = compute_expectation(signature, call, Traits()).outputs
                shapes += [acceptance.output.shape for acceptance in outputs]
                oversized |= {(op, shape) for shape in shapes if prod(shape) > 64 * batch_size}
    assert {"conv_transpose3d", "adaptive_avg_pool3d", "grid_sample"} <= batched_ops
    assert not oversized


def test_every_batch_of_images_is_tried_in_channels_last_layout(sample_cell):
    operands = [cases[-1].numpy()["x"] for cases in sample_cell("avg_pool2d", "torch", "special")]
    assert {x.strides[1] == x.itemsize for x in operands if x.ndim == 4} == {True}


def test_more_arrays_are_concatenated_than_one_launch_takes(sample_cell):
    calls = sample_cell("concat", "array-api", "large")
    assert max(len(cases[0].call.args["arrays"]) for cases in calls) > 128


def test_no_quantile_call_has_more_slices_than_numpy_can_loop_over(sample_cell):
    arguments = [
        cases[0].call.args for cases in sample_cell("nanquantile", "numpy", "large", count=1200)
    ]
    slice_counts = [
        args["x"].flat.size // args["x"].shape[args["axis"]]
        for args in arguments
        if isinstance(args.get("axis"), int)
    ]
    assert max(slice_counts) == 1025
