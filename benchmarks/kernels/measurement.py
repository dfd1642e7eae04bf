"""A kernel's error against its float64 reference, measured without opconform."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .corpus import Family, Kernel, instantiate_kernel
from .probes import Probe, Sampler, apply_layout


class SideEffectError(Exception):
    """The kernel modified an input or a cotangent."""


def is_floating(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_floating_point()


def convert_to_float64(inputs: Sequence[Any]) -> list[Any]:
    return [value.double() if is_floating(value) else value for value in inputs]


def evaluate_kernel(
    kernel: Kernel,
    inputs: Sequence[Any],
    sampler: Sampler | None = None,
    backward_count: int = 1,
    checks_side_effects: bool = True,
) -> list[Tensor]:
    """Return the outputs and, if `sampler` is given to draw cotangents, the gradients."""
    inputs = [x.detach().requires_grad_(bool(sampler)) if is_floating(x) else x for x in inputs]
    snapshots = [(x, x.detach().clone()) for x in inputs if torch.is_tensor(x)]
    output = kernel(*inputs)
    results = list(output) if isinstance(output, tuple) else [output]
    if sampler:
        outputs, probe = [y for y in results if is_floating(y)], sampler.probe
        cotangents = [
            apply_layout(
                sampler.draw_parameter(*y.shape, std=probe.cotangent_scale).to(y.dtype),
                probe.cotangent_layout,
            )
            for y in outputs
        ]
        snapshots += [(cotangent, cotangent.clone()) for cotangent in cotangents]
        leaves = [x for x in inputs if is_floating(x)]
        leaves += kernel.parameters() if isinstance(kernel, torch.nn.Module) else []
        for _ in range(backward_count):
            gradients = torch.autograd.grad(
                outputs, leaves, cotangents, retain_graph=True, materialize_grads=True
            )
        results += gradients
    for index, (tensor, snapshot) in enumerate(snapshots):
        if checks_side_effects and not torch.equal(tensor, snapshot):
            raise SideEffectError(f"the kernel modified tensor argument {index}")
    return [result.detach() for result in results]


def compute_relative_error(
    actual: Tensor, expected: Tensor, elementwise: bool, min_magnitude: float
) -> float:
    if actual.shape != expected.shape:
        return math.inf
    if not actual.is_floating_point() or actual.numel() == 0:
        return 0.0 if torch.equal(actual.double(), expected.double()) else math.inf
    equal = (actual == expected.to(actual.dtype)) | (actual.isnan() & expected.isnan())
    errors = (actual.double() - expected).abs().masked_fill(equal, 0.0)
    magnitudes = expected.abs().nan_to_num(0.0, 0.0)
    magnitudes = magnitudes if elementwise else magnitudes.max()
    floor = max(min_magnitude, torch.finfo(actual.dtype).tiny)
    return (errors / magnitudes.clamp(min=floor)).nan_to_num(math.inf, math.inf).max().item()


def measure_errors(
    kernel: Kernel,
    family: Family,
    probe: Probe,
    dtype: torch.dtype,
    device: str = "cpu",
    min_gradient_magnitude: float = 0.0,
) -> list[float]:
    """Return the relative error of each output and gradient on `probe`.

    Calls on other values come before and after the measured one, and the backward pass runs
    twice, so that stale caches, shared buffers and overwritten saved tensors appear as errors.
    """

    def evaluate_seed(function: Kernel, seed: int, in_float64: bool = False) -> list[Tensor]:
        inputs = family.build_inputs(dtype, device, probe, seed)
        sampler = Sampler(probe, dtype, device, seed + 100) if family.gradients else None
        if in_float64:
            return evaluate_kernel(function, convert_to_float64(inputs), sampler)
        return evaluate_kernel(function, inputs, sampler, backward_count=2 - seed)

    reference = instantiate_kernel(family.reference, dtype, device)
    expected = evaluate_seed(instantiate_kernel(reference, torch.float64, device), 0, True)
    kernel = instantiate_kernel(kernel, dtype, device)
    _, actual, _ = (evaluate_seed(kernel, seed) for seed in (1, 0, 1))
    output_count = len(evaluate_kernel(reference, family.build_inputs(dtype, device, probe)))
    magnitudes = [family.min_output_magnitude] * output_count
    magnitudes += [min_gradient_magnitude] * (len(expected) - output_count)
    return [
        compute_relative_error(result, exact, probe.elementwise, magnitude)
        for result, exact, magnitude in zip(actual, expected, magnitudes, strict=True)
    ]
