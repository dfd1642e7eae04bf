import numpy as np
import pytest

from opconform.conformance import Dim, KernelError, check

OPTIONS = {"dtypes": "float32", "profile": "quick", "verbose": False}


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True)


def test_a_kernel_gets_only_the_declared_shapes():
    seen = set()

    def matmul(a, b):
        seen.add((a.shape, b.shape))
        return a @ b

    dims = {"k": Dim(multiple_of=16, min=16, max=64), "n": 3}
    check(
        matmul,
        op="matmul",
        shapes=("m k", "k n"),
        dims=dims,
        scenarios=("basic", "large"),
        **OPTIONS,
    )
    assert {b for _, b in seen} <= {(k, 3) for k in (16, 32, 48, 64)}
    assert (64, 3) in {b for _, b in seen}
    assert len({a[0] for a, _ in seen}) > 3


@pytest.mark.slow
def test_a_fault_at_a_declared_size_is_found_and_shrunk_within_the_dims():
    def sums_one_block(x):
        weights = np.exp(x - x.max(-1, keepdims=True))
        return weights / weights[:, :1024].sum(-1, keepdims=True)

    dims = {"hidden": Dim(multiple_of=512, min=512, max=2048)}
    with pytest.raises(KernelError) as caught:
        check(
            sums_one_block,
            op="softmax",
            shapes=("rows hidden",),
            dims=dims,
            scenarios="large",
            **OPTIONS,
        )
    assert caught.value.arguments["x"].shape[1] in (1536, 2048)


def test_an_in_place_kernel_passes_only_with_mutates():
    def add_in_place(x1, x2):
        x1 += x2
        return x1

    scenarios = ("basic", "noncontiguous")
    assert check(add_in_place, op="add", mutates=[0], scenarios=scenarios, **OPTIONS).checks
    with pytest.raises(KernelError, match="of x1"):
        check(add_in_place, op="add", mutates=[1], scenarios="basic", **OPTIONS)


def test_the_time_limit_says_what_was_not_reached():
    with pytest.warns(UserWarning, match="dense: not reached within time_limit"):
        results = check(softmax, op="softmax", time_limit=1e-3, **OPTIONS)
    assert results.partial
    assert results.checks
    assert results.cells[-1].reason == "not reached within time_limit"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": ("m n", "n")}, r"one string for each of the 1 tensors \(x\)"),
        ({"dims": {"n": 4}}, "shapes names no dimension"),
        ({"shapes": ("m n",), "dims": {"m": 4096, "n": 4096}}, "pass reference="),
        ({"mutates": [1]}, r"mutates has 1, .* the arguments are \(x\)"),
        ({"seed": -1}, "seed must be an integer"),
        ({"timeout": 0}, "timeout must be a positive number"),
    ],
)
def test_bad_shapes_and_mutates_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        check(softmax, op="softmax", **options)
