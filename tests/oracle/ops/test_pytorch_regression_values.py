"""Inputs and expected values from PyTorch's regression tests and bug fixes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from opconform.oracle import Invalid, reference, reference_gradients
from opconform.oracle.dialects import DIALECTS


def test_gradient_of_a_broadcast_with_an_empty_array_is_zeros():
    a, b = reference_gradients(
        "add", np.ones((4, 0)), np.ones((4, 1)), cotangents=[np.ones((4, 0))]
    )
    assert_array_equal(a, np.zeros((4, 0)), strict=True)
    assert_array_equal(b, np.zeros((4, 1)), strict=True)
    assert_array_equal(
        reference("sum_to", np.ones((4, 0)), shape=(4, 1)), np.zeros((4, 1)), strict=True
    )


@pytest.mark.parametrize("dialect", [name for name in DIALECTS if "sum" in DIALECTS[name]])
def test_keepdim_is_false_by_default_in_every_reduction(dialect):
    reductions = [
        signature
        for signature in DIALECTS[dialect].values()
        if "keepdims" in signature.parameters and signature.along_axes
    ]
    assert len(reductions) > 10
    for signature in reductions:
        operands = [np.ones((2, 3)), 0.5][: len(signature.op.operands)]
        result = reference(signature.op.name, *operands, axis=1, dialect=dialect)
        assert {output.shape for output in (result if isinstance(result, tuple) else [result])} == {
            (2,)
        }


def test_prelu_sums_its_weight_gradient_over_all_but_the_channels():
    x, weight = np.array([[[-1.0, 2], [-3, -4]], [[5, -6], [7, 8]]]), np.array([0.5, 0.25])
    assert reference("prelu", x, weight).tolist() == [[[-0.5, 2], [-0.75, -1]], [[5, -3], [7, 8]]]
    x_gradient, weight_gradient = reference_gradients(
        "prelu", x, weight, cotangents=[np.ones_like(x)]
    )
    assert x_gradient.tolist() == [[[0.5, 1], [0.25, 0.25]], [[1, 0.5], [1, 1]]]
    assert weight_gradient.tolist() == [-7, -7]
    assert reference_gradients("prelu", x, weight[:1], cotangents=[np.ones_like(x)])[
        1
    ].tolist() == [-14]


def test_sparse_linear_adds_repeated_entries_and_sums_its_bias_gradient_over_the_batch():
    operands = [[0, 0, 2], [1, 1, 0]], [1.0, 2, 4], [[1.0, 10], [100, 1000]], [0.5, 0.25]
    assert reference("sparse_linear", *operands, batch=3).tolist() == [
        [30.5, 3000.25],
        [0.5, 0.25],
        [4.5, 400.25],
    ]
    gradients = reference_gradients(
        "sparse_linear", *operands, batch=3, cotangents=[[[1.0, 2], [3, 4], [5, 6]]]
    )
    assert [gradient.tolist() for gradient in gradients] == [
        [2010, 2010, 605],
        [[20, 3], [24, 6]],
        [9, 12],
    ]


def test_foreach_add_ignores_the_strides_of_axes_of_size_1():
    a = np.arange(9.0).reshape(1, 1, 3, 3)
    b = np.lib.stride_tricks.as_strided(a, strides=(8, 8, 24, 8))
    assert_array_equal(reference("foreach_add", [a], [b]), 2 * a)


@pytest.mark.parametrize("batched", [True, False])
def test_max_unpool1d(batched):
    leading_shape = (1, 1) if batched else (1,)
    x, indices = (
        np.reshape([2.0, 4, 5], (*leading_shape, 3)),
        np.reshape([1, 3, 4], (*leading_shape, 3)),
    )
    expected = np.reshape([0.0, 2, 0, 4, 5, 0, 0, 0, 0], (*leading_shape, 9))
    assert_array_equal(reference("max_unpool1d", x, indices, kernel_size=3), expected, strict=True)


@pytest.mark.parametrize("batched", [True, False])
def test_max_unpool2d(batched):
    leading_shape = (2, 1) if batched else (2,)
    plane = np.array([[6, 8, 9], [16, 18, 19], [21, 23, 24]])
    x, indices = (
        np.reshape([plane, plane + 25.0], (*leading_shape, 3, 3)),
        np.reshape([plane, plane], (*leading_shape, 3, 3)),
    )
    first = [
        [0, 0, 0, 0, 0],
        [0, 6, 0, 8, 9],
        [0, 0, 0, 0, 0],
        [0, 16, 0, 18, 19],
        [0, 21, 0, 23, 24],
    ]
    second = [
        [0, 0, 0, 0, 0],
        [0, 31, 0, 33, 34],
        [0, 0, 0, 0, 0],
        [0, 41, 0, 43, 44],
        [0, 46, 0, 48, 49],
    ]
    window = {"kernel_size": 3, "stride": 2, "padding": 1}
    unpooled = reference("max_unpool2d", x, indices, **window)
    assert_array_equal(
        unpooled, np.reshape([first, second], (*leading_shape, 5, 5)).astype(float), strict=True
    )
    pooled = reference(
        "max_pool2d", np.arange(50.0).reshape(*leading_shape, 5, 5), **window, return_indices=True
    )
    assert_array_equal(pooled, (x, indices))


@pytest.mark.parametrize("leading_shape", [(1, 1), (1,)])
def test_max_unpool3d(leading_shape):
    x = np.full((*leading_shape, 1, 1, 1), 26.0)
    actual = reference("max_unpool3d", x, x.astype(int), kernel_size=3)
    assert_array_equal(
        actual, np.reshape([0.0] * 26 + [26], (*leading_shape, 3, 3, 3)), strict=True
    )
    with pytest.raises(Invalid):
        reference("max_unpool3d", x, x.astype(int) + 1, kernel_size=3)
