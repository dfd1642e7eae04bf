"""Forward-mode and second derivatives in torch.

Reproduction scripts quote the source of these functions, so each may use only `torch` and the other
functions here, and its annotations are strings.
"""

from typing import Any

import torch

__all__ = ["compute_jvp", "compute_vjp", "differentiate", "unshare_elements"]

MISSING_MODE_PATTERN = (
    r"^NotImplementedError|derivative for .* is not implemented|marked with @once_differentiable"
    r"|must override the setup_context"
)
"""Matches the exceptions with which torch says that an op lacks a mode."""


def unshare_elements(x: "Any") -> "Any":
    """Copy a broadcast tensor, since torch stores a tangent with the strides of its primal."""
    return x.clone() if 0 in x.stride() else x


def compute_jvp(function: "Any", primals: "Any", tangents: "Any") -> "Any":
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, [unshare_elements(x) for x in primals], tangents)
        pairs = map(forward_ad.unpack_dual, function(*duals))
        return [torch.zeros_like(y) if t is None else t for y, t in pairs]


def compute_vjp(function: "Any", primals: "Any", cotangents: "Any") -> "Any":
    primals = [x if x.requires_grad else x.requires_grad_() for x in primals]
    pairs = [(y, g) for y, g in zip(function(*primals), cotangents, strict=True) if y.requires_grad]
    if not pairs:
        return [torch.zeros_like(x) for x in primals]
    ys, gs = zip(*pairs, strict=True)
    return torch.autograd.grad(ys, primals, gs, create_graph=True, materialize_grads=True)


def differentiate(mode: str, call: "Any", inputs: "Any", seeds: "Any") -> "Any":
    def get_floating_outputs(*xs: "Any") -> "Any":
        result = call(*xs)
        outputs = result if isinstance(result, tuple | list) else [result]
        return [y for y in outputs if y.is_floating_point() or y.is_complex()]

    def compute_inner_pass(*arrays: "Any") -> "Any":
        xs, inner_seeds = arrays[: len(inputs)], arrays[len(inputs) :] or tuple(seeds[0])
        if mode == "forward-over-forward":
            return torch.func.jvp(get_floating_outputs, xs, inner_seeds)[1]
        if mode == "forward-over-reverse":
            return torch.func.vjp(get_floating_outputs, *xs)[1](list(inner_seeds))
        return compute_vjp(get_floating_outputs, xs, inner_seeds)

    if mode == "forward":
        results = compute_jvp(get_floating_outputs, inputs, seeds[0])
    elif mode == "reverse-over-reverse":
        results = compute_vjp(compute_inner_pass, [*inputs, *seeds[0]], seeds[1])
    else:  # as in `torch.func.hessian`, for which some ops have separate code
        varied = tuple(unshare_elements(x) for x in [*inputs, *seeds[0]][: len(seeds[1])])
        results = torch.func.jvp(compute_inner_pass, varied, tuple(seeds[1]))[1]
    return [y.clone() for y in results]  # a tangent of zeros may have no storage
