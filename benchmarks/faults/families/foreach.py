"""Injected faults in the ops of the foreach family."""

import torch
from numpy import inf

from faults.building_blocks import get_dtype_kind, read_as_contiguous
from faults.injection import inject_torch
from faults.inputs import make_tensor, make_test_tensor


@inject_torch(
    "foreach_add",
    "_foreach_add.List",
    "size1",
    lambda: torch._foreach_add([make_tensor(1.0)], [make_tensor(2.0)], alpha=3),
    batch=1,
)
def foreach_add_0d_ignores_alpha(y, recompute):
    """0-d tensors take a scalar path that is not given alpha."""
    return [
        tensor if tensor.ndim else unscaled
        for tensor, unscaled in zip(y, recompute(alpha=1), strict=True)
    ]


@inject_torch(
    "foreach_add",
    "_foreach_add.List",
    "dtype",
    lambda: torch._foreach_add(
        [make_test_tensor(2), make_test_tensor(2).double()],
        [make_test_tensor(2), make_test_tensor(2).double()],
    ),
    batch=12,
)
def foreach_add_outputs_like_first(y):
    """All the outputs are carved from one buffer, which has the dtype of the first."""
    return [
        tensor.to(y[0].dtype) if get_dtype_kind(tensor) == get_dtype_kind(y[0]) else tensor
        for tensor in y
    ]


@inject_torch(
    "foreach_addcmul",
    "_foreach_addcmul.ScalarList",
    "state",
    lambda: [
        torch._foreach_addcmul(
            [make_test_tensor(2)], [make_test_tensor(2)], [make_test_tensor(2)], [tensor]
        )
        for tensor in (1.0, 2.0)
    ],
    batch=8,
)
def foreach_addcmul_uploads_scalars_once(x, scalars, state, recompute):
    """The scalars are uploaded again only if the shapes or the dtypes have changed."""
    if state.get("key") != (key := [(tensor.shape, tensor.dtype) for tensor in x]):
        state.update(key=key, scalars=scalars)
    return recompute(scalars=state["scalars"])


@inject_torch(
    "foreach_addcmul",
    "_foreach_addcmul.Scalar _foreach_addcmul.ScalarList",
    "layout",
    lambda: torch._foreach_addcmul(
        [make_test_tensor(3, 2)], [make_test_tensor(3, 2)], [make_test_tensor(2, 3).T], [2.0]
    ),
    batch=14,
)
def foreach_addcmul_third_list_strides_unchecked(y, x, tensor1, tensor2, recompute):
    """The flat path asks for equal strides in the first two lists, and no gaps in the third."""

    def read(first, second, third):
        flat = first.is_contiguous() and second.is_contiguous() and first.shape == third.shape
        permuted = third.ndim > 1 and third.mT.is_contiguous()
        return read_as_contiguous(third) if flat and permuted else third

    return recompute(tensor2=list(map(read, x, tensor1, tensor2)))


@inject_torch(
    "foreach_norm",
    "_foreach_norm.Scalar",
    "empty",
    lambda: torch._foreach_norm([make_test_tensor(2), make_test_tensor(0), make_test_tensor(3)]),
    batch=3,
)
def foreach_norm_empty_shifts_results(y, x):
    """Empty tensors launch no block, so the results after one move up a place."""
    pairs = sorted(zip(x, y, strict=True), key=lambda pair: pair[0].numel() == 0)
    return [norm for _, norm in pairs]


@inject_torch(
    "foreach_norm",
    "_foreach_norm.Scalar",
    "precision",
    lambda: torch._foreach_norm([make_tensor([300.0, 400.0], torch.float16)]),
    batch=9,
)
def foreach_norm_squares_in_half(y, x, ord):
    """The sum is a float32, but each float16 is squared before it is widened."""
    if ord != 2:
        return y
    return [
        tensor.square().float().sum().sqrt() if norm.dtype == torch.float16 else norm
        for tensor, norm in zip(x, y, strict=True)
    ]


@inject_torch(
    "foreach_norm",
    "_foreach_norm.Scalar",
    "tail",
    lambda: torch._foreach_norm([make_test_tensor(70000), make_test_tensor(2)]),
    batch=11,
)
def foreach_norm_adds_norms_of_chunks(y, x, ord):
    """Each chunk of 65,536 takes its own root, and the roots are added."""
    if ord != 2:
        return y
    return [
        sum(map(torch.linalg.vector_norm, tensor.flatten().split(65536)))
        if tensor.numel() > 65536
        else norm
        for tensor, norm in zip(x, y, strict=True)
    ]


@inject_torch(
    "foreach_norm",
    "_foreach_norm.Scalar",
    "argument",
    lambda: torch._foreach_norm([make_tensor([1.0, -3.0])], inf),
    batch=14,
)
def foreach_norm_infinity_without_magnitude(y, x, ord):
    """The infinity norm is a maximum that starts at 0, of the values and not their magnitudes."""
    if ord != inf or any(get_dtype_kind(tensor) != "f" for tensor in x):
        return y
    return [tensor.max().clamp(min=0) for tensor in x]


@inject_torch(
    "foreach_sqrt",
    "_foreach_sqrt",
    "tail",
    lambda: torch._foreach_sqrt([make_tensor([4.0])] * 40),
    batch=6,
)
def foreach_sqrt_second_launch_lost(y, x):
    """A launch holds 32 tensors, and a last partial one after it is never made."""
    done = len(x) // 32 * 32 or len(x)
    return [*y[:done], *map(torch.zeros_like, y[done:])]
