"""NNSmith on `torch.compile`, for the comparison with `benchmarks.fuzz.compiler`.

pip install nnsmith==0.1.0
python -m benchmarks.fuzz.nnsmith_peer [--seconds 1800] [--seed N]

That release has no backend for `torch.compile`, so this script supplies one. The generator, its
default settings, the inputs, the eager reference and the tolerance are NNSmith's. It is one
process, so compare it with `-n 1`, or start two with different seeds.
"""

import argparse
import random
import time
from collections import Counter

import torch
from nnsmith.difftest import assert_allclose
from nnsmith.graph_gen import model_gen
from nnsmith.materialize import Model
from nnsmith.narrow_spec import auto_opset

_MAX_MESSAGE_LENGTH = 150


def generate_model(model_type, opset, seed: int):
    generator = model_gen(opset, "symbolic-cinit", 5, seed, max_elem_per_tensor=2**16)
    model = model_type.from_gir(generator.make_concrete())
    model.refine_weights()
    return model, model.make_oracle()


def check_model(model, oracle) -> None:
    """Raise if the compiled model fails, or differs from the eager one."""
    network = model.torch_model

    # `network.forward` also logs and checks types, which would break the graph.
    def run_network(tensors):
        tensors = dict(tensors)
        for function, operands, results, _ in network.instructions:
            outputs = function(*[tensors[name] for name in operands])
            outputs = outputs if isinstance(outputs, list) else [outputs]
            for index, name in enumerate(results):
                tensors[name] = outputs[index]
        return {name: tensors[name] for name in oracle.output}

    torch.compiler.reset()
    with torch.no_grad():
        inputs = {name: torch.from_numpy(array) for name, array in oracle.input.items()}
        outputs = torch.compile(run_network)(inputs)
    actual = {name: tensor.numpy(force=True) for name, tensor in outputs.items()}
    assert_allclose(actual, oracle.output, "compiled", "eager", equal_nan=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1800)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    options = parser.parse_args()
    torch._inductor.config.compile_threads = 1
    model_type = Model.init("torch", "cpu")
    model_type.add_seed_setter()
    opset, seeds = auto_opset(model_type), random.Random(options.seed)
    counts, start_time = Counter(), time.monotonic()
    while time.monotonic() - start_time < options.seconds:
        seed = seeds.getrandbits(32)
        try:
            model, oracle = generate_model(model_type, opset, seed)
        except Exception:
            counts["not generated"] += 1
            continue
        counts["programs"] += 1
        try:
            check_model(model, oracle)
        except Exception as error:
            counts["reports"] += 1
            ops = [op.name() for *_, op in model.torch_model.instructions]
            message = " ".join(f"{type(error).__name__}: {error}".split())[:_MAX_MESSAGE_LENGTH]
            print(f"model seed {seed}: {ops}: {message}", flush=True)
    seconds = time.monotonic() - start_time
    rate = 60 * counts["programs"] / seconds
    print(f"seed {options.seed}: {dict(counts)} in {seconds:.0f} s ({rate:.1f} programs a minute)")


if __name__ == "__main__":
    main()
