"""Measure the time and memory of `assert_close` against the float64 reference's own.

    python -m benchmarks.error_model.cost --device cuda

Each measurement runs in a new process. On the CPU, it is CPU time and the growth of the peak
resident size. The float64 reference's figures include the conversion of its inputs.
"""

import argparse
import multiprocessing
import resource
import time

import psutil
import torch
import torch.nn.functional as F

from opconform.conformance import assert_close


def rms_norm(x, weight):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * weight


def layer_norm(x, weight):
    return F.layer_norm(x, x.shape[-1:], weight)


def cross_entropy(logits):
    labels = torch.zeros(len(logits), dtype=torch.long, device=logits.device)
    return F.cross_entropy(logits, labels)


CASES = {
    "matmul": (torch.matmul, [(4096, 4096), (4096, 4096)]),
    "rms_norm": (rms_norm, [(8, 2048, 4096), (4096,)]),
    "layer_norm": (layer_norm, [(8, 2048, 4096), (4096,)]),
    "rms_norm_gradients": (rms_norm, [(1, 2048, 4096), (4096,)]),
    "cross_entropy_gradients": (cross_entropy, [(512, 32000)]),
}


def measure_case(name: str, is_baseline: bool, dtype: str, device: str) -> tuple[float, int]:
    """Return the seconds and the additional bytes of one call."""
    reference, shapes = CASES[name]
    has_gradients = name.endswith("gradients")

    def get_cotangent(inputs, output):
        return inputs[0] if output.ndim else torch.ones_like(output)

    def run_reference(inputs):
        variables = [x.detach().requires_grad_(has_gradients) for x in inputs]
        output = reference(*variables)
        cotangent = get_cotangent(inputs, output)
        gradients = torch.autograd.grad(output, variables, cotangent) if has_gradients else ()
        return output.detach(), gradients

    def run_measured_call(inputs, actual):
        if is_baseline:
            run_reference([x.double() for x in inputs])
            return
        cotangents = [get_cotangent(inputs, actual[0])]
        backward = {"gradients": actual[1], "differentiable": inputs, "cotangents": cotangents}
        options = backward if has_gradients else {}
        assert_close(actual[0], reference=reference, inputs=inputs, **options)

    torch.manual_seed(0)
    inputs = [torch.randn(shape, device=device, dtype=getattr(torch, dtype)) for shape in shapes]
    small = [x[(slice(8),) * x.ndim] for x in inputs]
    run_measured_call(small, run_reference(small))
    actual = None if is_baseline else run_reference(inputs)
    if device == "cpu":
        start_bytes, start = psutil.Process().memory_info().rss, time.process_time()
        run_measured_call(inputs, actual)
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return time.process_time() - start, peak_bytes - start_bytes
    run_measured_call(inputs, actual)
    torch.accelerator.synchronize()
    torch.accelerator.reset_peak_memory_stats()
    start_bytes, start = torch.accelerator.memory_allocated(), time.perf_counter()
    run_measured_call(inputs, actual)
    torch.accelerator.synchronize()
    return time.perf_counter() - start, torch.accelerator.max_memory_allocated() - start_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print("| Case | float64 reference | `assert_close` | Time | Memory |\n" + "| --- " * 5 + "|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in options.cases.split(","):
            baseline, check = (
                pool.apply(measure_case, (name, is_baseline, options.dtype, options.device))
                for is_baseline in (True, False)
            )
            cells = [
                f"{seconds:.3g} s, {size / 2**20:.0f} MiB" for seconds, size in (baseline, check)
            ]
            cells += [f"{ours / theirs:.1f}×" for ours, theirs in zip(check, baseline, strict=True)]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
