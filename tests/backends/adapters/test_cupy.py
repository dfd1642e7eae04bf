"""The CuPy adapter and dialect, on a NumPy-based stub of CuPy."""

import ml_dtypes
import numpy as np
import pytest

from opconform.oracle import Unspecified, reference

# NumPy behind the signatures of CuPy 14.2, with its index wrapping and its float32 flushing.
CUPY_STUB = """
import types
import numpy as np

__version__ = "14.2.0"
_DEVICE = types.SimpleNamespace(id=0)

class ndarray(np.ndarray):
    device = _DEVICE
    def get(self):
        return np.array(self)
    def __getitem__(self, key):
        return _wrap(super().__getitem__(key))

def _wrap(result):
    is_array = isinstance(result, np.ndarray | np.generic)
    return np.asarray(result).view(ndarray) if is_array else result

def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    value = getattr(np, name)
    if isinstance(value, type) or not callable(value):
        return value
    return lambda *args, **kwargs: _wrap(value(*args, **kwargs))

def var(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False):
    return _wrap(np.var(np.asarray(a), axis, dtype, out, ddof, keepdims))

def clip(a, a_min, a_max, out=None):
    return _wrap(np.clip(a, a_min, a_max, out))

def count_nonzero(a, axis=None):
    return _wrap(np.asarray(np.count_nonzero(a, axis)))

def argsort(a, axis=-1, kind=None):
    return _wrap(np.argsort(a, axis, kind="stable"))

def take(a, indices, axis=None, out=None):
    return _wrap(np.take(a, indices, axis, out, mode="wrap"))

def _fft(a, n=None, axis=-1, norm=None):
    return _wrap(np.fft.fft(np.asarray(a), n, axis, norm))

fft = types.SimpleNamespace(fft=_fft)

def square(x, out=None):
    result = np.square(np.asarray(x))
    return _wrap(np.where(abs(result) < np.finfo(result.dtype).tiny, 0, result))
"""


@pytest.fixture
def cupy_stub(tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text(CUPY_STUB)
    (tmp_path / "cupyx.py").write_text("def seterr(*, linalg): pass")
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.slow
@pytest.mark.usefixtures("cupy_stub")
def test_cupy_dialect_passes_only_the_keywords_that_cupy_has(run_suite):
    options = {
        "ops": ("var", "clip", "count_nonzero", "argsort", "take", "fft.fft"),
        "scenarios": ("basic", "errors", "out"),
        "dtypes": ("float32", "complex64"),
        "profile": "quick",
    }
    results = run_suite("cupy", **options)
    assert [finding.message for finding in results.findings] == []
    assert {cell.op for cell in results.cells if cell.checks} == set(options["ops"])
    numpy_dialect_results = run_suite(
        "cupy", dialect="numpy", **options | {"ops": ("var", "fft.fft")}
    )
    assert {finding.op for finding in numpy_dialect_results.findings} == {"var", "fft.fft"}


@pytest.mark.usefixtures("cupy_stub")
def test_cupy_may_flush_float32_and_not_float64(run_suite):
    results = run_suite(
        "cupy", ops=("square",), scenarios=("special",), dtypes=("float32", "float64")
    )
    assert {finding.dtype for finding in results.findings} == {"float64"}


@pytest.mark.parametrize("other", ["bool", "int8", "uint8", "int16", "float16", "float64"])
def test_cupy_promotes_bfloat16_as_ml_dtypes_does(other):
    x1, x2 = np.ones(2, ml_dtypes.bfloat16), np.ones(2, other)
    assert reference("multiply", x1, x2, dialect="cupy").dtype == (x1 * x2).dtype
    with pytest.raises(Unspecified, match="Python float"):
        reference("multiply", x1, 0.5, dialect="cupy")
