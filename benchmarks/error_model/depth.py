"""Measure the smallest relative error that `assert_close` detects after transformer blocks.

    python -m benchmarks.error_model.depth --device cuda

The kernel is torch's own fused inference path, which shares no op with the traced reference.
"""

import argparse

import torch

from opconform.backends.adapters.reference import compute_expectation

ERRORS = (1e-1, 5e-2, 2e-2, 1e-2, 5e-3, 2e-3, 1e-3, 1e-4, 5e-5, 2e-5, 1e-5, 5e-6, 2e-6, 1e-6)


def measure_blocks(block_count: int, options: argparse.Namespace) -> list[str]:
    dtype, width = getattr(torch, options.dtype), options.width
    torch.manual_seed(0)
    blocks = (
        torch.nn.TransformerEncoderLayer(
            width, 8, 4 * width, 0, "gelu", batch_first=True, norm_first=True
        )
        for _ in range(block_count)
    )
    model = torch.nn.Sequential(*blocks).to(options.device, dtype).eval()
    x = torch.randn(1, options.tokens, width).to(options.device, dtype)
    with torch.no_grad():
        actual = model(x)
    expectation = compute_expectation(model, (x,))
    comparison = expectation.compare(actual)
    if not comparison.passed:
        raise SystemExit(f"false alarm: {comparison.format_message()}")
    # Ascending order stops at the first error that fails.
    scaled = ((error, (actual.double() * (1 + error)).to(dtype)) for error in ERRORS[::-1])
    detected = next((e for e, wrong in scaled if not expectation.compare(wrong).passed), None)
    return [str(block_count), f"{comparison.detectable_error:.1e}", f"{detected}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--blocks", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print("| Blocks | Reported detectable error | Smallest injected error that fails |")
    print("| --- " * 3 + "|")
    for block_count in options.blocks:
        print(f"| {' | '.join(measure_blocks(block_count, options))} |", flush=True)


if __name__ == "__main__":
    main()
