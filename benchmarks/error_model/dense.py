"""False alarms and catches of the `dense` scenario's statistical bound, with NumPy alone.

python -m benchmarks.error_model.dense [--seeds N] [--first-seed N] [--ops a,b]
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.error_model import dense_kernels as kernels
from opconform.oracle.dense.bound import StatisticalBound
from opconform.oracle.dialects import REFERENCE, find_signature
from opconform.oracle.dialects.signature import Limits, Signature
from opconform.oracle.dtypes import REAL_FLOATING, DType, float32
from opconform.oracle.evaluation.call import Call
from opconform.oracle.evaluation.plan import Plan
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits
from opconform.strategies.dense.calls import draw_dense_case
from opconform.strategies.generation.choice_source import SeededChoiceSource
from opconform.strategies.inputs.dense_values import DENSE_CLASSES, DenseClass

OPS = tuple({**kernels.KERNELS, **kernels.FIXED_ORDER_KERNELS})
_KERNEL_OPERANDS = ("x", "x1", "x2", "query", "key", "values")


class Variant(NamedTuple):
    name: str
    traits: Traits
    is_correct: bool
    run: Callable[..., Any]


def get_signature(op: str) -> Signature:
    return replace(find_signature(op, REFERENCE), limits=Limits(last_axis=True))


def draw_plain_call(op: str, dtype: DType, dense_class: DenseClass, seed: int) -> Call:
    """Return a dense call along the last axis, without optional arguments."""
    source = SeededChoiceSource(int.from_bytes(f"{op} {dtype} {dense_class} {seed}".encode()))
    call = draw_dense_case(source, get_signature(op), dtype, dense_class).call
    names = (*_KERNEL_OPERANDS, "axis", *["weight"] * (op == "conv1d"))
    args = {name: value for name, value in call.args.items() if name in names}
    if op == "conv1d":  # one group
        x = args["x"].numpy()
        args["x"] = Array.from_numpy(x[:, : args["weight"].shape[1]])
    return Call(op, args | ({"eps": 1e-5} if op == "rms_norm" else {}))


def _run_kernel(kernel: Callable[..., Any], arithmetic: kernels.Arithmetic, *operands: Any) -> Any:
    return kernel(arithmetic, *(x.astype(arithmetic.step_dtype) for x in operands))


def _sum_with_rounded_blocks(dtype: DType, terms: Any) -> Any:
    """Round the accumulator to `dtype` after each 64 terms."""
    total = np.zeros((*terms.shape[:-1], 1), terms.dtype)
    for start in range(0, terms.shape[-1], 64):
        total = total + terms[..., start : start + 64].sum(-1, keepdims=True)
        total = total.astype(dtype.numpy).astype(terms.dtype)
    return total


def iter_variants(op: str, dtype: DType) -> Iterator[Variant]:
    """Yield the correct and the faulty implementations of `op` for `dtype`."""
    narrow, wide = dtype.numpy, float32.numpy if dtype.is_half else dtype.numpy
    modes = [("", Traits(), kernels.Arithmetic(wide, wide, kernels.sum_sequentially))]
    default = modes[0][2]
    if dtype.is_half:
        modes += [
            (
                "16-bit steps",
                Traits(rounds_steps_to_half=True),
                replace(default, step_dtype=narrow),
            ),
            (
                "16-bit accumulator",
                Traits(accumulates_in_half=True),
                replace(default, step_dtype=narrow, accumulator_dtype=narrow),
            ),
        ]
    tf32 = replace(default, round_factor=kernels.truncate_to_tf32)
    has_tf32 = dtype is float32 and get_signature(op).op.uses_matmul
    if has_tf32:
        modes.append(("TF32", Traits(tf32=True), tf32))

    def make_variant(
        name: str, traits: Traits, is_correct: bool, kernel: Any, arithmetic: kernels.Arithmetic
    ) -> Variant:
        return Variant(name, traits, is_correct, partial(_run_kernel, kernel, arithmetic))

    for mode, traits, arithmetic in modes:
        for name, kernel in kernels.KERNELS.get(op, {}).items():
            for summation in kernels.SUMMATIONS:
                ordered = replace(arithmetic, summation=summation)
                label = f"{name} {summation.__name__} {mode}"
                yield make_variant(label, traits, True, kernel, ordered)
        for name, kernel in kernels.FIXED_ORDER_KERNELS.get(op, {}).items():
            if name != "Welford" or not mode:
                yield make_variant(f"{name} {mode}", traits, True, kernel, arithmetic)
    for name, kernel in kernels.TRANSFORM_KERNELS.items() if op == "conv1d" else ():
        yield make_variant(name, Traits(transforms_convolutions=True), True, kernel, default)

    if not (kernel := kernels.KERNELS.get(op, {}).get("plain")):
        return
    faults = {}
    if dtype.is_half:
        summation = partial(_sum_with_rounded_blocks, dtype)
        faults["accumulator rounded after 64 terms"] = kernel, replace(default, summation=summation)
    if has_tf32:
        faults["undeclared TF32"] = kernel, tf32
    if make := {"var": kernels.make_var, "layer_norm": kernels.make_layer_norm}.get(op):
        pairwise = replace(default, summation=kernels.sum_pairwise)
        faults["one-pass variance"] = make(kernels.compute_one_pass_moments), pairwise
    for name, fault in faults.items():
        yield make_variant(name, Traits(), False, *fault)


def iter_verdicts(
    op: str, dtype: DType, dense_class: DenseClass, seed: int
) -> Iterator[tuple[Variant, str]]:
    """Yield each variant with the description of its mismatch, or "" if it passes."""
    call = draw_plain_call(op, dtype, dense_class, seed)
    operands = [array.numpy() for _, array in call.iter_arrays()]
    bounds: dict[Traits, StatisticalBound] = {}
    for variant in iter_variants(op, dtype):
        with np.errstate(all="ignore"):
            if variant.traits not in bounds:
                plan = Plan.from_call(get_signature(op), call, variant.traits)
                bounds[variant.traits] = StatisticalBound(plan)
            actual = Array.from_numpy(variant.run(*operands).astype(dtype.numpy))
            mismatches = list(bounds[variant.traits].find_mismatches([actual]))
        yield variant, mismatches[0].description if mismatches else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--ops", default=",".join(OPS))
    options = parser.parse_args()
    counts: Counter[bool] = Counter()
    catches: dict[tuple[str, str, str], list[int]] = {}
    for op in options.ops.split(","):
        for dtype in REAL_FLOATING:
            for seed in range(options.first_seed, options.first_seed + options.seeds):
                for index, dense_class in enumerate(DENSE_CLASSES):
                    for variant, mismatch in iter_verdicts(op, dtype, dense_class, seed):
                        if not variant.is_correct:
                            key = variant.name, op, dtype.name
                            catches.setdefault(key, [0] * len(DENSE_CLASSES))
                            catches[key][index] += bool(mismatch)
                            continue
                        counts[bool(mismatch)] += 1
                        if mismatch:
                            print("false alarm:", op, dtype, dense_class, variant.name, mismatch)
    print(f"{counts[True]} of {counts.total()} correct results were rejected")
    print(f"Catches in {options.seeds} seeds, for each of DENSE_CLASSES:")
    for key, catch_counts in sorted(catches.items()):
        print(*key, catch_counts, sep=" | ")


if __name__ == "__main__":
    main()
