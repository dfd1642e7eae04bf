"""Measure error / σ of the correct kernels in `benchmarks.kernels`, and count false alarms.

    python -m benchmarks.error_model.calibration --batch 1 --seeds 3 --device cuda

σ comes from the largest sample, on which every failure rests.
"""

import argparse
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from opconform.backends.adapters.reference import trace_reference
from opconform.backends.adapters.reference_call import ReferenceCall
from opconform.oracle.programs.expectation import Expectation
from opconform.oracle.programs.results import Comparison
from opconform.oracle.programs.trees import flatten_tree

from ..kernels.corpus import DTYPES, Family, Variant, instantiate_kernel, load_variants
from ..kernels.probes import Probe

PATTERNS: dict[str, Callable[[Tensor], Tensor]] = {
    "example": lambda x: x,
    "small": lambda x: x * 1e-3,
    "medium": lambda x: x * 8,
    "large": lambda x: x * 1e3,
    "positive": torch.abs,
    "offset": lambda x: x + 1000,
    "constant rows": lambda x: x[..., :1].expand_as(x).clone() if x.ndim else x,
    "ties": torch.round,
}


def draw_inputs(family: Family, dtype: torch.dtype, device: str, seed: int) -> Iterator[Any]:
    """Yield each pattern, applied to the first input or to all of them."""
    example = family.build_inputs(dtype, device, Probe(), seed)
    for (name, pattern), count in itertools.product(PATTERNS.items(), (1, len(example))):
        if name != "example" or count == 1:
            inputs = [
                pattern(x) if index < count and is_floating_tensor(x) else x
                for index, x in enumerate(example)
            ]
            yield f"{name} in {count}", inputs


def is_floating_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def run_kernel(
    kernel: Callable[..., Any], inputs: Sequence[Any], gradients: bool, seed: int
) -> tuple[Any, Sequence[Any], Sequence[Any]]:
    """Return the outputs, the gradients of the floating inputs, and the cotangents."""
    inputs = [x.clone().requires_grad_(gradients) if is_floating_tensor(x) else x for x in inputs]
    outputs = flatten_tree(kernel(*inputs))
    if not gradients:
        return outputs, (), ()
    generator = torch.Generator().manual_seed(seed + 1000)
    cotangents = [
        torch.randn(y.shape, generator=generator).to(y) if y.requires_grad else None
        for y in outputs
    ]
    pairs = [pair for pair in zip(outputs, cotangents, strict=True) if pair[1] is not None]
    roots, vectors = zip(*pairs, strict=True)
    variables = list(filter(is_floating_tensor, inputs))
    return outputs, torch.autograd.grad(roots, variables, vectors, allow_unused=True), cotangents


def compare_variants(
    variants: Sequence[Variant], dtype: torch.dtype, device: str, seed: int
) -> Iterator[tuple[str, Comparison]]:
    family = variants[0].family
    reference = instantiate_kernel(family.reference, dtype, device)
    for pattern, inputs in draw_inputs(family, dtype, device, seed):
        cotangents = run_kernel(reference, inputs, family.gradients, seed)[2]
        differentiable = list(filter(is_floating_tensor, inputs)) if family.gradients else []
        program = trace_reference(
            ReferenceCall(reference, tuple(inputs), differentiable, cotangents)
        )
        expectation = Expectation(program, seed=seed, min_pair_count=32)
        for variant in variants:
            kernel = instantiate_kernel(variant.kernel, dtype, device)
            outputs, gradients, _ = run_kernel(kernel, inputs, family.gradients, seed)
            yield f"{variant.name}, {pattern}", expectation.compare(outputs, gradients)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--only", default="", help="a regular expression for the kernels' names")
    parser.add_argument("--dtypes", default=",".join(DTYPES))
    parser.add_argument("--seeds", type=int, default=1, help="the number of seeds")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    families = defaultdict(list)
    for name, variant in load_variants().items():
        if variant.batch == options.batch and not variant.fault and re.search(options.only, name):
            families[id(variant.family)].append(variant)
    rows = []
    for dtype in options.dtypes.split(","):
        results = []
        for variants, seed in itertools.product(families.values(), range(options.seeds)):
            for name, comparison in compare_variants(variants, DTYPES[dtype], options.device, seed):
                results += [(name, output) for output in comparison.outputs]
                for output in comparison.failures:
                    print(f"{name}, {dtype}, seed {seed}, {output.name}: {output.mismatch.message}")
        worst = max(results, key=lambda result: result[1].max_error_ratio)
        worst_rms = max(results, key=lambda result: result[1].rms_error_ratio)
        rows.append(
            f"| {dtype} | {len(results)} | {sum(bool(output.mismatch) for _, output in results)} "
            f"| {worst[1].max_error_ratio:.1f} ({worst[0]}) "
            f"| {worst_rms[1].rms_error_ratio:.2f} ({worst_rms[0]}) |"
        )
    print(
        "| Dtype | Outputs | Rejected | Largest error/σ | Largest RMS |",
        "| --- " * 5 + "|",
        *rows,
        sep="\n",
    )


if __name__ == "__main__":
    main()
