"""Functions for the ops that take more than one torch call.

Reproduction scripts quote their source, so each may use only `torch` and the other functions here,
and its annotations are strings.
"""

from typing import Any

import torch

__all__ = [
    "as_strided",
    "batch_norm",
    "clone",
    "compute_gradients",
    "copy_running_statistics",
    "count_single_tensor_ops",
    "empty_strided",
    "make_contiguous_copy",
    "native_batch_norm",
    "native_group_norm",
    "resize",
    "scaled_mm",
    "sparse_linear",
]


def sparse_linear(indices: "Any", values: "Any", weight: "Any", bias: "Any", batch: int) -> "Any":
    size = (batch, weight.shape[1])
    coordinates = torch.sparse_coo_tensor(indices, values, size, check_invariants=True)
    return torch.sparse.addmm(bias, coordinates, weight.t())


def scaled_mm(x1: "Any", x2: "Any", *operands: "Any", **options: "Any") -> "Any":
    if not x1.is_cpu:  # GPU kernels take only a row-major x1 and a column-major x2
        x1, x2 = make_contiguous_copy(x1), make_contiguous_copy(x2.t()).t()
    return torch._scaled_mm(x1, x2, *operands, **options)


def clone(x: "Any", memory_format: str = "preserve_format") -> "Any":
    return torch.clone(x, memory_format=getattr(torch, memory_format))


def make_contiguous_copy(x: "Any") -> "Any":
    return x.clone(memory_format=torch.contiguous_format)


def as_strided(x: "Any", shape: "Any", strides: "Any", storage_offset: int = 0) -> "Any":
    return torch.as_strided(make_contiguous_copy(x), shape, strides, storage_offset)


def resize(x: "Any", shape: "Any") -> "Any":
    return make_contiguous_copy(x).resize_(shape)


def empty_strided(shape: "Any", strides: "Any", dtype: "Any" = None) -> "Any":
    y = torch.empty_strided(shape, strides, dtype=dtype)
    return y, torch.tensor(y.stride(), dtype=torch.int64)


def copy_running_statistics(training: bool, *vectors: "Any") -> "Any":
    """In training, which overwrites `vectors`, return copies with the same strides."""
    if not training or vectors[0] is None:
        return vectors
    return [v.new_empty_strided(v.shape, [s or 1 for s in v.stride()]).copy_(v) for v in vectors]


def batch_norm(
    x: "Any",
    weight: "Any" = None,
    bias: "Any" = None,
    running_mean: "Any" = None,
    running_var: "Any" = None,
    training: bool = False,
    **options: "Any",
) -> "Any":
    mean, variance = copy_running_statistics(training, running_mean, running_var)
    y = torch.nn.functional.batch_norm(x, mean, variance, weight, bias, training, **options)
    return (y, mean, variance) if training and mean is not None else y


def native_batch_norm(
    x: "Any",
    weight: "Any" = None,
    bias: "Any" = None,
    running_mean: "Any" = None,
    running_var: "Any" = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> "Any":
    aten, running = torch.ops.aten, copy_running_statistics(training, running_mean, running_var)
    if not training:  # the saved statistics then depend on the device
        return aten._native_batch_norm_legit_no_training(x, weight, bias, *running, momentum, eps)[
            0
        ]
    running = [vector for vector in running if vector is not None]
    return *aten._native_batch_norm_legit(x, weight, bias, *running, True, momentum, eps), *running


def native_group_norm(
    x: "Any", weight: "Any" = None, bias: "Any" = None, num_groups: int = 1, eps: float = 1e-5
) -> "Any":
    sizes = x.shape[0], x.shape[1], x.shape[2:].numel()
    return torch.native_group_norm(x.contiguous(), weight, bias, *sizes, num_groups, eps)


def enable_full_precision() -> None:
    """Disable the reduced-precision modes that CUDA enables by default."""
    torch.backends.cudnn.allow_tf32 = False
    # Since torch 2.9, these otherwise inherit "tf32" from `torch.backends.fp32_precision`.
    # torch raises on reading `allow_tf32` unless all three settings agree.
    if hasattr(torch.backends.cudnn, "fp32_precision"):
        for name in ("conv", "rnn"):
            getattr(torch.backends.cudnn, name).fp32_precision = "ieee"
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def compute_gradients(call: "Any", inputs: "Any", cotangents: "Any") -> "Any":
    for x in inputs:
        x.requires_grad_()
    result = call()
    outputs = result if isinstance(result, tuple | list) else [result]
    floating = [y for y in outputs if y.is_floating_point() or y.is_complex()]
    pairs = [pair for pair in zip(floating, cotangents, strict=True) if pair[0].requires_grad]
    ys, gs = [y for y, _ in pairs], [g for _, g in pairs]
    return torch.autograd.grad(ys, inputs, gs, materialize_grads=True)


def count_single_tensor_ops(call: "Any") -> str:
    """Describe how many single-tensor ops the foreach op in `call` dispatches to."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    foreach_events = [event for event in profile.events() or () if "::_foreach_" in event.name]
    names = [child.name for event in foreach_events for child in event.cpu_children]
    ignored = ("aten::empty", "aten::_foreach_", "aten::result_type")
    count = sum(name.startswith("aten::") and not name.startswith(ignored) for name in names)
    return f"{count} ops on single tensors"
