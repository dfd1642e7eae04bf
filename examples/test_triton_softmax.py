"""A Triton softmax, with and without a bug in its tail.

pip install torch triton
pytest examples/test_triton_softmax.py
"""

import os
from functools import partial

import pytest
import torch

from opconform.conformance import Dim, KernelError, check

BACKEND = "torch:cuda" if torch.cuda.is_available() else "torch"
if BACKEND == "torch":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


@triton.jit
def softmax_rows(source, target, width, PADDING: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, mask = tl.program_id(0) * width + columns, columns < width
    x = tl.load(source + offsets, mask=mask, other=PADDING)
    weights = tl.exp(x - tl.max(x, axis=0))
    tl.store(target + offsets, weights / tl.sum(weights, axis=0), mask=mask)


def softmax(x, *, padding_value=-float("inf")):
    y = torch.empty_like(x)
    if x.numel():
        rows, width = x.shape
        softmax_rows[(rows,)](x, y, width, padding_value, triton.next_power_of_2(width))
    return y


LIMITS = {
    "backend": BACKEND,
    "parameters": {"padding_value": None},  # it is not a parameter of softmax
    "dtypes": "float32",
    "shapes": ("rows width",),
    "contiguous_only": True,
    "profile": "quick",
}
if BACKEND == "torch":
    # The interpreter takes milliseconds for each row, and some inputs have tens of thousands.
    LIMITS |= {"dims": {"rows": Dim(max=8)}, "timeout": 60}
    LIMITS["scenarios"] = ("basic", "empty", "size1", "special")


def test_correct_kernel_passes():
    check(softmax, op="softmax", **LIMITS)


def test_zero_padded_tail_is_detected():
    """This kernel is correct for every width that is a power of two."""
    with pytest.raises(KernelError) as raised:
        check(partial(softmax, padding_value=0.0), op="softmax", **LIMITS)
    assert raised.value.arguments["x"].shape == (1, 3)
