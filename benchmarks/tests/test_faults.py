"""The injected faults of the detection benchmark are real, and no broader than they claim."""

import sys
from collections import Counter
from contextlib import suppress
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional

sys.path.append(str(Path(__file__).parents[1]))
FAULTS = import_module("faults").FAULTS
injection, inputs = import_module("faults.injection"), import_module("faults.inputs")
make_array, make_tensor = inputs.make_array, inputs.make_tensor
make_test_array, make_test_tensor = inputs.make_test_array, inputs.make_test_tensor

pytestmark = pytest.mark.filterwarnings("ignore")

MATRIX = inputs.make_positive_definite(4) / 16
INTEGERS = make_array([[3, 1], [2, 5]])
DEFAULT_OPERANDS = [
    (MATRIX,),
    (MATRIX, MATRIX[::-1].copy()),
    (INTEGERS,),
    (INTEGERS, INTEGERS.T.copy()),
]
"""A function's ordinary input is the first of these that it accepts, unless it is listed below."""

ORDINARY_NUMPY_CALLS = {
    "arange": lambda f: f(1, 5),
    "astype": lambda f: f(MATRIX, np.float32),
    "broadcast_shapes": lambda f: f((2, 1), (2, 3)),
    "broadcast_to": lambda f: f(make_test_array(3), (2, 3)),
    "can_cast": lambda f: f(np.int8, np.int16),
    "clip": lambda f: f(MATRIX, 0.0, 0.5),
    "concat": lambda f: f([MATRIX, MATRIX]),
    "cumulative_prod": lambda f: f(make_test_array(4)),
    "cumulative_sum": lambda f: f(make_test_array(4)),
    "expand_dims": lambda f: f(MATRIX, axis=0),
    "eye": lambda f: f(3),
    "fft.fftfreq": lambda f: f(5),
    "fft.ifft": lambda f: f(make_test_array(4, 4, dtype="c16")),
    "full": lambda f: f((2,), 1.5),
    "isdtype": lambda f: f(np.dtype("f8"), "real floating"),
    "isin": lambda f: f(INTEGERS, make_array([1, 5])),
    "linalg.cross": lambda f: f(make_test_array(2, 3), make_test_array(2, 3) + 1),
    "linalg.matrix_power": lambda f: f(MATRIX, 2),
    "linspace": lambda f: f(0, 1, 5),
    "logical_and": lambda f: f(MATRIX > 0, MATRIX < 0.5),
    "meshgrid": lambda f: f(make_test_array(2), make_test_array(3)),
    "moveaxis": lambda f: f(MATRIX, 0, 1),
    "permute_dims": lambda f: f(MATRIX, (1, 0)),
    "repeat": lambda f: f(MATRIX, 2, axis=0),
    "reshape": lambda f: f(MATRIX, (2, 8)),
    "result_type": lambda f: f(np.int8, np.int16),
    "roll": lambda f: f(MATRIX, 1, axis=0),
    "searchsorted": lambda f: f(make_array([1.0, 2.0]), make_array([1.5])),
    "squeeze": lambda f: f(make_test_array(1, 3), axis=0),
    "stack": lambda f: f([MATRIX, MATRIX]),
    "take": lambda f: f(MATRIX, make_array([1, 0]), axis=0),
    "take_along_axis": lambda f: f(make_test_array(2, 6), INTEGERS, axis=1),
    "tile": lambda f: f(MATRIX, (2, 2)),
    "where": lambda f: f(MATRIX > 0, MATRIX, -MATRIX),
    "zeros": lambda f: f((2, 3)),
}


def make_image():
    return make_test_tensor(2, 2, 4, 4)


def make_indices():
    return make_tensor([[0, 1], [1, 0]])


ORDINARY_TORCH_CALLS = {
    "adaptive_avg_pool2d": lambda: (F.adaptive_avg_pool2d, make_image(), 2),
    "adaptive_max_pool2d": lambda: (F.adaptive_max_pool2d, make_image(), 2),
    "addcdiv": lambda: (
        torch.addcdiv,
        make_test_tensor(3),
        make_test_tensor(3),
        make_test_tensor(3),
    ),
    "addcmul": lambda: (torch.addcmul, *(make_test_tensor(2, 3) for _ in range(3))),
    "addmm": lambda: (
        torch.addmm,
        make_test_tensor(2, 2),
        make_test_tensor(2, 3),
        make_test_tensor(3, 2),
    ),
    "avg_pool1d": lambda: (F.avg_pool1d, make_test_tensor(2, 2, 4), 2),
    "avg_pool2d": lambda: (F.avg_pool2d, make_image(), 2),
    "avg_pool3d": lambda: (F.avg_pool3d, make_image(), 2),
    "batch_norm": lambda: (
        F.batch_norm,
        make_image(),
        None,
        None,
        make_test_tensor(2),
        make_test_tensor(2),
        True,
    ),
    "bincount": lambda: (torch.bincount, make_tensor([0, 2, 2])),
    "bmm": lambda: (torch.bmm, make_test_tensor(2, 2, 3), make_test_tensor(2, 3, 2)),
    "cdist": lambda: (torch.cdist, make_test_tensor(2, 3), make_test_tensor(3, 3) + 1),
    "constant_pad_nd": lambda: (F.pad, make_image(), (1, 1)),
    "conv1d": lambda: (
        F.conv1d,
        make_test_tensor(2, 2, 4),
        make_test_tensor(3, 2, 2),
        make_test_tensor(3),
    ),
    "conv2d": lambda: (F.conv2d, make_image(), make_test_tensor(3, 2, 2, 2), make_test_tensor(3)),
    "conv3d": lambda: (
        F.conv3d,
        make_test_tensor(2, 2, 3, 3, 3),
        make_test_tensor(3, 2, 2, 2, 2),
        make_test_tensor(3),
    ),
    "conv_transpose1d": lambda: (
        F.conv_transpose1d,
        make_test_tensor(2, 2, 4),
        make_test_tensor(2, 3, 2),
        make_test_tensor(3),
    ),
    "conv_transpose2d": lambda: (
        F.conv_transpose2d,
        make_image(),
        make_test_tensor(2, 3, 2, 2),
        make_test_tensor(3),
    ),
    "cross_entropy": lambda: (F.cross_entropy, make_test_tensor(2, 3), make_tensor([0, 2])),
    "cumulative_sum": lambda: (torch.cumsum, make_test_tensor(2, 3), 1),
    "embedding": lambda: (F.embedding, make_tensor([0, 2]), make_test_tensor(3, 2)),
    "embedding_bag": lambda: (F.embedding_bag, make_indices(), make_test_tensor(3, 2)),
    "fmod": lambda: (torch.fmod, make_test_tensor(3), make_tensor([0.3, 0.7, 0.4])),
    "foreach_add": lambda: (
        torch._foreach_add,
        [make_test_tensor(2), make_test_tensor(3)],
        [make_test_tensor(2), make_test_tensor(3)],
    ),
    "foreach_addcmul": lambda: (
        torch._foreach_addcmul,
        [make_test_tensor(2)],
        [make_test_tensor(2)],
        [make_test_tensor(2)],
        [2.0],
    ),
    "foreach_norm": lambda: (torch._foreach_norm, [make_test_tensor(2), make_test_tensor(3)]),
    "foreach_sqrt": lambda: (
        torch._foreach_sqrt,
        [make_test_tensor(2).abs(), make_test_tensor(3).abs()],
    ),
    "gather": lambda: (torch.gather, make_test_tensor(2, 3), 1, make_indices()),
    "grid_sample": lambda: (F.grid_sample, make_image(), make_test_tensor(2, 2, 2, 2) / 4),
    "group_norm": lambda: (F.group_norm, make_image(), 2, make_test_tensor(2), make_test_tensor(2)),
    "histogram": lambda: (lambda: torch.histogram(make_test_tensor(9), 3),),
    "index_put": lambda: (
        torch.index_put,
        make_test_tensor(3),
        (make_tensor([0, 2]),),
        make_test_tensor(2),
    ),
    "index_select": lambda: (torch.index_select, make_test_tensor(3, 2), 0, make_tensor([2, 0])),
    "layer_norm": lambda: (
        F.layer_norm,
        make_test_tensor(2, 4),
        [4],
        make_test_tensor(4),
        make_test_tensor(4),
    ),
    "lerp": lambda: (
        torch.lerp,
        make_test_tensor(3),
        make_test_tensor(3) + 1,
        make_tensor([0.2, 0.4, 0.7]),
    ),
    "linear": lambda: (
        F.linear,
        make_test_tensor(2, 3),
        make_test_tensor(4, 3),
        make_test_tensor(4),
    ),
    "log_softmax": lambda: (torch.log_softmax, make_test_tensor(2, 3), 1),
    "logcumsumexp": lambda: (torch.logcumsumexp, make_test_tensor(2, 3), 1),
    "logsumexp": lambda: (torch.logsumexp, make_test_tensor(2, 3), 1),
    "masked_fill": lambda: (torch.masked_fill, make_test_tensor(2, 2), make_indices() > 0, 1.5),
    "masked_scatter": lambda: (
        torch.masked_scatter,
        make_test_tensor(2, 2),
        make_indices() > 0,
        make_test_tensor(2),
    ),
    "masked_select": lambda: (torch.masked_select, make_test_tensor(2, 2), make_indices() > 0),
    "max_pool1d": lambda: (F.max_pool1d, make_test_tensor(2, 2, 4), 2),
    "max_pool2d": lambda: (F.max_pool2d, make_image(), 2),
    "max_pool3d": lambda: (F.max_pool3d, make_image(), 2),
    "max_unpool2d": lambda: (F.max_unpool2d, make_test_tensor(1, 1, 2), make_tensor([[[0, 3]]]), 2),
    "median": lambda: (torch.median, make_test_tensor(2, 4), 1),
    "mm": lambda: (torch.mm, make_test_tensor(2, 3), make_test_tensor(3, 2)),
    "mse_loss": lambda: (F.mse_loss, make_test_tensor(3), make_test_tensor(3) + 1),
    "nll_loss": lambda: (F.nll_loss, make_test_tensor(2, 3), make_tensor([0, 2])),
    "prelu": lambda: (F.prelu, make_test_tensor(2, 3), make_test_tensor(3)),
    "reflection_pad2d": lambda: (F.pad, make_image(), (1, 1, 0, 0), "reflect"),
    "replication_pad2d": lambda: (F.pad, make_image(), (1, 1, 1, 1), "replicate"),
    "rms_norm": lambda: (F.rms_norm, make_test_tensor(2, 4), [4]),
    "scaled_dot_product_attention": lambda: (
        F.scaled_dot_product_attention,
        make_image(),
        make_image(),
        make_image(),
    ),
    "scatter": lambda: (
        torch.scatter,
        make_test_tensor(2, 3),
        1,
        make_indices(),
        make_test_tensor(2, 2),
    ),
    "scatter_add": lambda: (
        torch.scatter_add,
        make_test_tensor(2, 3),
        1,
        make_indices(),
        make_test_tensor(2, 2),
    ),
    "scatter_reduce": lambda: (
        torch.scatter_reduce,
        make_test_tensor(2, 3),
        1,
        make_indices(),
        make_test_tensor(2, 2),
        "sum",
    ),
    "searchsorted": lambda: (lambda: torch.searchsorted(make_tensor([1, 3]), 2),),
    "softmax": lambda: (torch.softmax, make_test_tensor(2, 3), 1),
    "topk": lambda: (torch.topk, make_test_tensor(2, 4), 2),
    "upsample_bilinear2d": lambda: (F.interpolate, make_image(), 8, None, "bilinear"),
    "upsample_nearest2d": lambda: (F.interpolate, make_image(), 8),
}
"""A function and its arguments. Any other op takes one matrix."""


@pytest.fixture(autouse=True)
def _raise_on_crash_hang_or_fault_error(monkeypatch):
    def halt_process(forever=False):
        raise injection.InjectedError("hangs" if forever else "crashes")

    def handle_fault_error(error, y):
        raise error

    monkeypatch.setattr(injection, "halt_process", halt_process)
    monkeypatch.setattr(injection, "handle_fault_error", handle_fault_error)


def get_ordinary_numpy_call(op):
    def call(function):
        for operands in DEFAULT_OPERANDS:
            with suppress(TypeError):
                attrgetter(op)(np)(*operands)
                break
        copies = [operand.copy() for operand in operands]
        return function(*copies), copies

    return ORDINARY_NUMPY_CALLS.get(op, call)


def get_ordinary_torch_call(op):
    def call():
        make_call = ORDINARY_TORCH_CALLS.get(
            op, lambda: (getattr(F, op, None) or getattr(torch, op), make_test_tensor(3, 3))
        )
        function, *args = make_call()
        y = function(*args)
        differentiable = any(torch.is_tensor(x) and x.is_floating_point() for x in args)
        return y, differentiable and inputs.compute_gradients(function, *args)

    return call


def run_without_and_with_fault(fault, call):
    with np.errstate(all="ignore"):
        correct = call(attrgetter(fault.op)(np)) if fault.library == "numpy" else call()
        try:
            if fault.library == "numpy":
                return correct, call(injection.make_faulty_function(fault))
            with injection.install_faulty_kernels(fault) as switch, switch.set_enabled(True):
                return correct, call()
        except injection.InjectedError as injected_error:
            return correct, injected_error


def results_match(first, second):
    """Return whether types, shapes, dtypes and signs of zero are equal, and values are close."""
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(results_match, first, second))
    if not (hasattr(first, "shape") and hasattr(second, "shape")) or isinstance(first, np.dtype):
        return type(first) is type(second) and first == second
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    rtol = {2: 2e-2, 4: 1e-5}.get(first.real.itemsize, 1e-12)
    if torch.is_tensor(first):
        first, second = (x.float() if x.dtype is torch.bfloat16 else x for x in (first, second))
        first, second = first.numpy(force=True), second.numpy(force=True)
    if first.dtype.kind not in "fc":
        return np.array_equal(first, second)
    signs = np.signbit(first.real) == np.signbit(second.real)
    return np.allclose(first, second, rtol, 0, equal_nan=True) and np.all(signs | (first != 0))


def parametrize_faults(faults):
    return pytest.mark.parametrize("fault", list(faults), ids=attrgetter("name"))


@parametrize_faults(FAULTS.values())
def test_witness_shows_the_fault_only_when_it_is_enabled(fault):
    assert not results_match(*run_without_and_with_fault(fault, fault.witness))
    assert results_match(*run_without_and_with_fault(fault.disable(), fault.witness))


@parametrize_faults(fault for fault in FAULTS.values() if fault.kind != "wrong")
def test_ordinary_input_does_not_show_the_fault(fault):
    get_ordinary_call = (
        get_ordinary_numpy_call if fault.library == "numpy" else get_ordinary_torch_call
    )
    assert results_match(*run_without_and_with_fault(fault, get_ordinary_call(fault.op)))


def test_no_replaced_kernel_is_composite_implicit_only():
    for target in {name for f in FAULTS.values() if f.library == "torch" for name in f.targets}:
        has_kernel = injection.get_overload(target).has_kernel_for_dispatch_key
        keys = torch.DispatchKey
        assert has_kernel(keys.CPU) or not has_kernel(keys.CompositeImplicitAutograd), target


def test_each_batch_has_30_faults_and_at_most_one_hang():
    assert set(Counter(fault.batch for fault in FAULTS.values()).values()) == {30}
    hangs = [fault.batch for fault in FAULTS.values() if fault.hangs]
    assert len(hangs) == len(set(hangs))
