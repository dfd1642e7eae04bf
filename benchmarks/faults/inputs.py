"""Inputs and calls for the witnesses of the faults."""

from math import prod

import numpy as np
import torch


def make_array(values, dtype=None):
    return np.array(values, dtype)


def make_test_array(*shape, dtype="f8"):
    """Return an array of distinct, unordered values of both signs."""
    steps = np.arange(1, prod(shape) + 1).reshape(shape)
    values = 2 * np.sin(steps * steps) + 1j * np.cos(steps * steps)
    return np.array(values if np.dtype(dtype).kind == "c" else values.real, dtype)


def make_positive_definite(n, dtype="f8"):
    """Return a Hermitian, positive definite matrix."""
    x = make_test_array(n, n, dtype=dtype)
    return x @ x.conj().T + np.eye(n, dtype=dtype)


def make_tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype)


def make_test_tensor(*shape, dtype=torch.float32):
    """Return the values of `make_test_array` as a tensor."""
    return torch.from_numpy(make_test_array(*shape, dtype="c16" if dtype.is_complex else "f8")).to(
        dtype
    )


def make_channels_last(*shape):
    return make_test_tensor(*shape).movedim(1, -1).contiguous().movedim(-1, 1)


def get_input_after_call(function, x, *args, **kwargs):
    """Call `function`, and return its first argument."""
    function(x, *args, **kwargs)
    return x


def aliases_input(function, x, *args, **kwargs):
    """Return whether the result of `function` shares memory with its first argument."""
    return np.shares_memory(np.asarray(function(x, *args, **kwargs)), np.asarray(x))


def compute_gradients(function, *args, cotangent=None, **kwargs):
    """Return the gradients of the first output for each floating tensor in `args`."""
    inputs = [x for x in args if torch.is_tensor(x) and (x.is_floating_point() or x.is_complex())]
    for tensor in inputs:
        tensor.requires_grad_()
    y = function(*args, **kwargs)
    y = y if torch.is_tensor(y) else y[0]
    cotangent = make_test_tensor(*y.shape, dtype=y.dtype) if cotangent is None else cotangent
    return torch.autograd.grad(y, inputs, cotangent, materialize_grads=True)
