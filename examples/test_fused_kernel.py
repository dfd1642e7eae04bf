"""A fused residual add and RMSNorm in Triton, with its backward pass, against plain torch.

pip install torch triton
pytest examples/test_fused_kernel.py
"""

import os

import pytest
import torch

from opconform.conformance import Dim, KernelError, check

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


def reference(x, residual, weight, eps):
    total = x + residual
    return total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * weight, total


@triton.jit
def forward_rows(X, Residual, Weight, Y, Total, Rstd, width, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    offsets, mask = row * width + columns, columns < width
    total = tl.load(X + offsets, mask, 0.0) + tl.load(Residual + offsets, mask, 0.0)
    rstd = 1 / tl.sqrt(tl.sum(total * total) / width + eps)
    tl.store(Y + offsets, total * rstd * tl.load(Weight + columns, mask, 0.0), mask)
    tl.store(Total + offsets, total, mask)
    tl.store(Rstd + row, rstd)


@triton.jit
def backward_rows(DY, DTotal, Total, Weight, Rstd, DX, DWeight, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    offsets, mask = row * width + columns, columns < width
    rstd, dy = tl.load(Rstd + row), tl.load(DY + offsets, mask, 0.0)
    normalized = tl.load(Total + offsets, mask, 0.0) * rstd
    scaled = dy * tl.load(Weight + columns, mask, 0.0)
    dx = rstd * (scaled - normalized * tl.sum(scaled * normalized) / width)
    tl.store(DX + offsets, dx + tl.load(DTotal + offsets, mask, 0.0), mask)
    tl.store(DWeight + offsets, dy * normalized, mask)


class AddRMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, eps):
        x, residual, weight = x.contiguous(), residual.contiguous(), weight.contiguous()
        (rows, width), block = x.shape, triton.next_power_of_2(x.shape[1])
        y, total, rstd = torch.empty_like(x), torch.empty_like(x), x.new_empty(rows)
        if x.numel():
            forward_rows[(rows,)](x, residual, weight, y, total, rstd, width, eps, block)
        ctx.save_for_backward(total, weight, rstd)
        return y, total

    @staticmethod
    def backward(ctx, dy, dtotal):
        return run_backward(ctx, dy.contiguous(), dtotal.contiguous())


class AddRMSNormWithoutCopies(AddRMSNorm):
    """Wrong for a strided cotangent, such as the one that `y.sum().backward()` passes."""

    @staticmethod
    def backward(ctx, dy, dtotal):
        return run_backward(ctx, dy, dtotal)


def run_backward(ctx, dy, dtotal):
    total, weight, rstd = ctx.saved_tensors
    (rows, width), block = total.shape, triton.next_power_of_2(total.shape[1])
    dx, dweight = torch.empty_like(total), torch.empty_like(total)
    if total.numel():
        backward_rows[(rows,)](dy, dtotal, total, weight, rstd, dx, dweight, width, block)
    return dx, dx, dweight.sum(0), None


def check_kernel(kernel, **options):
    x, residual = torch.randn(2, 4, 512, device=DEVICE)
    # The interpreter takes milliseconds for each row.
    dims = {"rows": Dim(max=4)} if DEVICE == "cpu" else {}
    return check(
        kernel,
        reference=reference,
        example_inputs=(x, residual, torch.ones(512, device=DEVICE), 1e-6),
        gradients=True,
        shapes=("rows hidden", "rows hidden", "hidden"),
        dims={"hidden": Dim(max=8192), **dims},
        profile="quick",
        **options,
    )


def test_the_kernel_matches_its_reference():
    check_kernel(AddRMSNorm.apply)


def test_a_backward_pass_that_ignores_strides_fails():
    with pytest.raises(KernelError, match="passes when the cotangent is contiguous"):
        check_kernel(AddRMSNormWithoutCopies.apply, scenarios="noncontiguous")
