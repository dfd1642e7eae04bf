"""Type promotion of every pair of operands, compared with each library's `result_type`."""

from itertools import product

import array_api_strict as xp
import numpy as np
import torch

from opconform.oracle.dialects import ARRAY_API, NUMPY, TORCH
from opconform.oracle.errors import Unspecified
from opconform.oracle.tensors.array import Array


def list_operand_pairs(dialect):
    arrays = [Array(dtype, shape, np.empty(1)) for dtype in dialect.dtypes for shape in ((), (1,))]
    return product(arrays, [*arrays, True, 1, 1.0, 1j])


def get_promoted_name(dialect, operands):
    try:
        return dialect.promote(operands).name
    except Unspecified:
        return None


def to_library_operands(module, operands):
    return [
        module.ones(x.shape, dtype=getattr(module, x.dtype.name)) if isinstance(x, Array) else x
        for x in operands
    ]


def test_promotion_matches_numpy_result_type():
    for operands in list_operand_pairs(NUMPY):
        assert (
            get_promoted_name(NUMPY, operands)
            == np.result_type(*to_library_operands(np, operands)).name
        )


def test_promotion_matches_torch_result_type():
    for operands in list_operand_pairs(TORCH):
        expected = str(torch.result_type(*to_library_operands(torch, operands))).removeprefix(
            "torch."
        )
        assert get_promoted_name(TORCH, operands) == (
            None if expected == "complex32" else expected
        ), operands


def test_promotion_matches_array_api_strict_result_type():
    for operands in list_operand_pairs(ARRAY_API):
        try:
            expected = str(xp.result_type(*to_library_operands(xp, operands))).rpartition(".")[2]
        except TypeError:
            expected = None
        assert get_promoted_name(ARRAY_API, operands) == expected, operands
