import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

from opconform.backends.adapters.reference import compute_expectation, trace_reference
from opconform.backends.adapters.reference_call import ReferenceCall
from opconform.oracle.programs import chunking
from opconform.oracle.programs.errors import RandomReferenceError, UntraceableReferenceError
from opconform.oracle.programs.expectation import Expectation


def draw_arrays(count, *shape, dtype=np.float32):
    return tuple(np.random.default_rng(0).standard_normal((count, *shape)).astype(dtype))


def attend(x, y):
    scores = np.where(np.tri(4, dtype=bool), x @ y.T / math.sqrt(x.shape[1]), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("ij,jk->ik", weights / weights.sum(-1, keepdims=True), y)


def fill_rows(x, y):
    result = np.zeros(x.shape, x.dtype)
    for index, row in enumerate(result):
        row[:] = np.asarray(x, dtype=np.float32)[index] * y[index]
        row[::2] += 1.1
    result *= 2
    result[result < 0] = 0.1
    return result.T + np.array([row.sum() for row in y])


NUMPY_REFERENCES = {
    "attention": attend,
    "views and writes": fill_rows,
    "layer_norm": lambda x, y: (
        (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1)[:, None] + 1e-5) * y
    ),
    "gelu": lambda x, y: 0.5 * x * (1 + scipy.special.erf(x / 2**0.5)) * np.clip(y, -0.3, 0.7) ** 3,
    "selection": lambda x, y: np.take_along_axis(x, np.argsort(y), 1) * np.linalg.norm(y, axis=0),
    "movement": lambda x, y: np.concatenate(np.split(-x, 2, 1)[::-1], 1) * np.pad(y, 1)[2:, 2:],
    "scans": lambda x, y: np.cumsum(x, 0) + np.diff(y, axis=1).prod() + 2**y,
    "branch": lambda x, y: x[y > 0] * 3 if x.sum() > 0 else y[x > 0] / 3,
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", NUMPY_REFERENCES)
def test_numpy_passes_and_a_scaled_result_fails(name, dtype):
    reference, inputs = NUMPY_REFERENCES[name], draw_arrays(2, 4, 6, dtype=dtype)
    expectation = Expectation(
        trace_reference(ReferenceCall(reference, inputs)), trusts_native=False
    )
    output = reference(*inputs)
    assert expectation.compare(output).passed
    error = 100 * float(
        np.finfo(np.float32 if name == "views and writes" and dtype is np.float64 else dtype).eps
    )
    assert not expectation.compare(output * (1 + error)).passed


def test_a_numpy_reference_may_modify_its_input():
    x, y = draw_arrays(2, 4, 6)
    original = x.copy()
    expectation = compute_expectation(lambda x, y: np.add(x, y, out=x), (x, y), mutated=[x])
    assert (x == original).all()
    assert expectation.compare(x + y, mutated=[x + y]).passed
    assert not expectation.compare(x + y, mutated=[x]).passed


def scan_rows(x, y):
    return jax.lax.scan(lambda state, row: (jnp.tanh(state * 0.9 + row),) * 2, y[0], x)[1]


JAX_REFERENCES = {
    "attention": lambda x, y: jax.nn.softmax(jnp.where(jnp.tri(4), x @ y.T, -jnp.inf)) @ y,
    "mlp": lambda x, y: jax.nn.standardize(jax.nn.gelu(jax.nn.relu(x @ y.T) @ y)).max(-1),
    "scan": scan_rows,
    "cond": lambda x, y: jax.lax.cond(x.sum() > 0, jnp.sin, jnp.exp, x * y),
    "gather": lambda x, y: (x * y)[jnp.array([1, 1, 3])].at[0].add(y[0]),
}


@pytest.mark.parametrize("name", JAX_REFERENCES)
def test_jax_gradients_pass_and_scaled_ones_fail(name):
    reference, inputs = JAX_REFERENCES[name], tuple(map(jnp.asarray, draw_arrays(2, 4, 6)))
    (cotangent,) = draw_arrays(1, *jax.eval_shape(reference, *inputs).shape)

    @jax.jit
    def run_kernel(*inputs):
        output, pullback = jax.vjp(reference, *inputs)
        return output, pullback(cotangent)

    output, gradients = run_kernel(*inputs)
    program = trace_reference(ReferenceCall(reference, inputs, inputs, [cotangent]))
    expectation = Expectation(program, trusts_native=False)
    assert expectation.compare(output, gradients).passed
    scaled = expectation.compare(output, [np.asarray(gradients[0]) * 1.001, gradients[1]])
    assert [failure.name for failure in scaled.failures] == ["gradient 0"]


def test_a_jax_while_loop_is_unrolled_for_its_input():
    def double_until_large(x):
        return jax.lax.while_loop(lambda y: y.max() < 9, lambda y: y * 2, x)

    expectation = compute_expectation(double_until_large, (jnp.asarray([1.5, -1.0]),))
    assert expectation.compare(np.float32([12, -8])).passed
    assert not expectation.compare(np.float32([6, -4])).passed


@pytest.mark.parametrize(
    ("convert", "reference", "error", "text"),
    [
        (np.asarray, lambda x: x * np.random.rand(4), RandomReferenceError, "numpy.random.rand"),
        (np.asarray, lambda x: np.linalg.inv(x), UntraceableReferenceError, "numpy.inv"),
        (np.asarray, lambda x: x / math.exp(x.sum()), UntraceableReferenceError, "float"),
        (
            jnp.asarray,
            lambda x: jax.random.normal(jax.random.key(0)),
            RandomReferenceError,
            "random_",
        ),
        (jnp.asarray, lambda x: x if x.sum() > 0 else -x, UntraceableReferenceError, "Bool"),
        (jnp.asarray, jnp.linalg.cholesky, UntraceableReferenceError, "cholesky"),
    ],
)
def test_an_unusable_reference_names_the_cause(convert, reference, error, text):
    zeros = np.zeros
    with pytest.raises(error, match=text):
        compute_expectation(reference, tuple(map(convert, draw_arrays(1, 4, 4))))
    assert np.zeros is zeros


@pytest.mark.parametrize("xp", [np, jnp])
def test_large_inputs_are_compared_in_chunks(xp, monkeypatch):
    def normalize_rows(x, weight):
        return x / xp.sqrt((x * x).mean(-1, keepdims=True)) * weight

    monkeypatch.setattr(chunking, "HOST_CHUNK_SIZE", 512)
    (x,) = draw_arrays(1, 64, 64)
    inputs = xp.asarray(x), xp.asarray(x[0])
    expectation, actual = compute_expectation(normalize_rows, inputs), normalize_rows(*inputs)
    assert expectation.compare(actual).passed
    actual = np.array(actual)
    actual[50, 3] += 0.01
    assert "1 of 8 slices fail; in [48:56]" in expectation.compare(actual).format_message()
