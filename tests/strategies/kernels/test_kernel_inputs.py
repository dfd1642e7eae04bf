import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from opconform.conformance import Dim
from opconform.conformance.reference_check.libraries import numpy as library
from opconform.strategies.kernels.case import InputSpace
from opconform.strategies.kernels.dimensions import (
    build_shape_model,
    declare_dimensions,
    infer_dimensions,
)
from opconform.strategies.kernels.operands import OperandSpec, infer_domain
from opconform.strategies.kernels.plan import CasePlanner

RANDOM = np.random.default_rng(0)


def build_space(reference, *examples, shapes=None, dims=None):
    def accepts(candidate):
        try:
            reference(*(np.zeros(s, x.dtype) for s, x in zip(candidate, examples, strict=True)))
        except (ValueError, IndexError):
            return False
        return True

    names, example_shapes = list("abcd")[: len(examples)], [x.shape for x in examples]
    dimensions = declare_dimensions(shapes, dims, names, example_shapes)
    if shapes is None:
        count = len(names)
        dimensions = infer_dimensions(names, example_shapes, range(count), count, accepts)
    operands = [
        OperandSpec(name, x.dtype.name, x.shape, infer_domain(x))
        for name, x in zip(names, examples, strict=True)
    ]
    return InputSpace(operands, build_shape_model(dimensions, example_shapes, accepts), "numpy")


def generate_inputs(space, max_size=5000):
    for case in CasePlanner(space, 0, "standard").list_cases():
        call = space.build_call(case)
        if call and case.scenario != "example" and space.count_elements(case.sizes) < max_size:
            yield [
                library.make_array(shape, operand.dtype, "cpu", index, **asdict(recipe))
                for index, (operand, shape, recipe) in enumerate(
                    zip(space.operands, call.shapes, call.recipes, strict=True)
                )
            ]


def attend(q, k, v):
    return q @ k.swapaxes(-1, -2) @ v


def rotate(x, cos):
    return x[:, : x.shape[1] // 2] * cos + x[:, x.shape[1] // 2 :] * cos


@pytest.mark.parametrize(
    ("reference", "shapes", "expected"),
    [
        (np.matmul, [(8, 8), (8, 8)], [{(0, 0): 1}, {(0, 1): 1, (1, 0): 1}, {(1, 1): 1}]),
        (lambda x: x @ np.ones(8), [(4, 8)], [{(0, 0): 1}]),
        (rotate, [(6, 16), (6, 8)], [{(0, 0): 1, (1, 0): 1}, {(0, 1): 2, (1, 1): 1}]),
        (attend, [(2, 6, 4)] * 3, [{(i, axis): 1 for i in range(3)} for axis in range(3)]),
        (np.add, [(4, 8), (1, 8)], [{(0, 0): 1}, {(0, 1): 1, (1, 1): 1}]),
        (lambda table, x: table[: len(x)] * x, [(6,), (6,)], [{(0, 0): 1, (1, 0): 1}]),
    ],
    ids=[
        "square matmul",
        "fixed axis",
        "half-width table",
        "self-attention",
        "broadcast axis",
        "sliced table",
    ],
)
def test_axes_that_the_reference_ties_vary_together(reference, shapes, expected):
    space = build_space(reference, *map(np.ones, shapes))
    assert [dict(dimension.axes) for dimension in space.shape_model.dimensions] == expected


def test_query_heads_stay_a_multiple_of_key_heads():
    space = build_space(
        lambda q, k: q + k.repeat(len(q) // max(len(k), 1), 0), np.ones((8, 4)), np.ones((2, 4))
    )
    head_counts = {(len(q), len(k)) for q, k in generate_inputs(space) if len(k)}
    assert all(query_count % key_count == 0 for query_count, key_count in head_counts)
    assert {1, 3, 17} <= {key_count for _, key_count in head_counts}


def test_the_step_and_minimum_of_a_dimension_come_from_the_reference():
    def reference(x):
        return np.lib.stride_tricks.sliding_window_view(x.reshape(len(x), -1, 4), 5, 0)

    rows, columns = build_space(reference, np.ones((12, 16))).shape_model.dimensions
    assert (rows.min_nonempty_size, columns.allowed.multiple_of) == (5, 4)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from([1, 2, 16, 48]), st.integers(0, 96), st.integers(96, 10_000))
def test_every_case_is_within_the_declared_dims(multiple, low, high):
    dims = {"n": Dim(multiple_of=multiple, min=low, max=high), "m": 7}
    space = build_space(np.exp, np.ones((3, 96)), shapes=["m n"], dims=dims)
    rows, columns = zip(
        *(case.sizes for case in CasePlanner(space, 0, "standard").list_cases()), strict=True
    )
    assert set(rows) == {7}
    assert all(low <= n <= high and n % multiple == 0 for n in columns)
    assert max(columns) == high // multiple * multiple


@pytest.mark.parametrize(
    ("shapes", "dims", "message"),
    [
        (["m n"], None, "one string for each of the 2 tensors"),
        (["m n", "m"], None, r"shapes\[1\] contradicts the example.*size 4 \(m = 4\)"),
        (["n", "n"], None, "it names 1 axes"),
        (["5 n", "n"], None, "axis 0 would have size 5"),
        (["m n-1", "n"], None, "'n-1' in 'm n-1' must be a name"),
        (["m n", "n"], {"k": 3}, "dims has 'k', but shapes names m, n"),
        (["m n", "n"], {"n": Dim(multiple_of=16)}, "contradicts the example, where n = 8"),
        (["m n", "n"], {"n": -1}, "must be a Dim or an integer"),
    ],
)
def test_shapes_that_contradict_the_example_are_rejected(shapes, dims, message):
    with pytest.raises(ValueError, match=message):
        build_space(np.add, np.ones((4, 8)), np.ones(8), shapes=shapes, dims=dims)


def test_labels_stay_valid_and_keep_their_sentinel():
    labels = np.where(np.arange(32) % 5, RANDOM.integers(0, 100, 32), -100)
    space = build_space(
        lambda x, y: x[np.arange(len(y)), y] + x[:, 0], RANDOM.normal(size=(32, 100)), labels
    )
    inputs = list(generate_inputs(space))
    assert all(((y == -100) | ((y >= 0) & (y < max(x.shape[1], 1)))).all() for x, y in inputs)
    assert any(x.shape[1] > 200 and (y == x.shape[1] - 1).any() for x, y in inputs)
    assert any(y.size and (y == -100).all() for _, y in inputs)


@pytest.mark.parametrize(
    ("example", "has_structure"),
    [
        (np.triu(RANDOM.normal(size=(6, 6))), lambda x: not np.tril(x, -1).any()),
        (RANDOM.dirichlet(np.ones(6), 4), lambda x: np.allclose(x.sum(1), 1)),
        (RANDOM.permutation(50)[:20], lambda x: len(set(x)) == len(x)),
        (np.array([0, 3, 3, 9, 20]), lambda x: (np.diff(x) >= 0).all() and x[0] == 0),
    ],
    ids=["triangular", "probabilities", "unique", "offsets"],
)
def test_generated_values_keep_the_structure_of_the_example(example, has_structure):
    arrays = [x for (x,) in generate_inputs(build_space(np.negative, example)) if x.size]
    assert len(arrays) > 5
    assert all(has_structure(x) for x in arrays if np.isfinite(x).all())


def test_indexed_axis_grows_to_fit_a_long_row_of_unique_indices():
    indices, table = RANDOM.permutation(50)[:30], RANDOM.normal(size=(50, 4))
    inputs = list(generate_inputs(build_space(lambda i, t: t[i], indices, table)))
    assert max(len(i) for i, _ in inputs) > 1000
    assert all(len(set(i)) == len(i) and (i < len(t)).all() for i, t in inputs if len(t))


def test_lengths_stay_within_two_flattened_axes():
    pages, lengths = RANDOM.normal(size=(3, 6, 8)), np.array([47, 5, 20])
    space = build_space(lambda p, n: p + n[:, None, None], pages, lengths)
    inputs = [(p, n) for p, n in generate_inputs(space) if p.size]
    assert any(p[0].size < 47 for p, _ in inputs)
    assert all(n.max() <= p[0].size for p, n in inputs)
