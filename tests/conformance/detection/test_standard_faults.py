"""Faults in the functions and the array object of the Array API standard."""

import textwrap

import pytest

from opconform.conformance.known_failures import file


@pytest.fixture
def write_backend(write_backend):
    """Also import `namespace`, with which a test defines an extension such as `linalg`."""
    prelude = "from types import SimpleNamespace as namespace\n"
    return lambda source="": write_backend(prelude + textwrap.dedent(source))


# By description: the op, the scenario, the kind of finding and the faulty source.
FAULTS = {
    "a branch cut ignores the sign of zero": (
        "sqrt", "special", "value", "def sqrt(x, **k): return np.sqrt(x + x.dtype.type(0), **k)",
    ),
    "one special case is wrong, and only in a long vector": (
        "atanh", "special", "value",
        """
        def atanh(x):
            y = np.atanh(x)
            return np.where((x.real == np.inf) & np.isnan(x.imag), y * np.nan, y) if x.size > 64 else y
        """,
    ),
    "the sign of a NaN is lost": (
        "copysign", "special", "value",
        "def copysign(a, b): y = np.copysign(a, b); return np.where(np.isnan(y), abs(y), y)",
    ),
    "one pair of dtypes is promoted wrongly": (
        "bitwise_or", "basic", "dtype",
        """
        def bitwise_or(a, b):
            pair = [str(getattr(x, "dtype", "")) for x in (a, b)]
            return np.bitwise_or(a, b).astype("i8") if pair == ["uint16", "int8"] else np.bitwise_or(a, b)
        """,
    ),
    "copy=True does not copy": (
        "reshape", "basic", "aliased",
        "def reshape(x, shape, copy=None): return np.reshape(x, shape, copy=None if copy else copy)",
    ),
    "copy=False copies": (
        "astype", "basic", "aliased", "def astype(x, dtype, copy=True): return np.astype(x, dtype)",
    ),
    "zeros are cached": (
        "zeros", "basic", "aliased", "import functools; zeros = functools.cache(np.zeros)",
    ),
    "stable=True reverses ties": (
        "argsort", "basic", "value",
        """
        def argsort(x, axis=-1, stable=None):
            return x.shape[axis] - 1 - np.argsort(np.flip(x, axis), axis, stable=True) if stable else np.argsort(x, axis)
        """,
    ),
    "an unstable sort repeats an index": (
        "argsort", "basic", "value",
        """
        def argsort(x, axis=-1, stable=None):
            if stable or x.ndim > 1: return np.argsort(x, axis, stable=stable)
            return (x == np.sort(x)[:, None]).argmax(1)
        """,
    ),
    "the counts are in another order than the values": (
        "unique_counts", "basic", "value",
        "def unique_counts(x): r = np.unique_counts(x); return r._replace(counts=r.counts[::-1])",
    ),
    "the result has no field names": (
        "unique_inverse", "basic", "shape",
        "def unique_inverse(x): return tuple(np.unique_inverse(x))",
    ),
    "V is returned for Vh": (
        "linalg.svd", "basic", "value",
        """
        def svd(x, **k):
            r = np.linalg.svd(x, **k)
            return r._replace(Vh=r.Vh.mT) if r.Vh.shape[-1] == r.Vh.shape[-2] else r
        linalg = namespace(svd=svd)
        """,
    ),
    "Q comes from classical Gram-Schmidt": (
        "linalg.qr", "special", "value",
        """
        def qr(x, **k):
            r = np.linalg.qr(x, **k)
            if x.ndim > 2 or x.shape[0] != x.shape[1] or not np.isfinite(x).all() or np.linalg.matrix_rank(x) < len(x):
                return r
            q = x.copy()
            for j in range(len(x)):
                q[:, j] -= q[:, :j] @ (q[:, :j].conj().T @ x[:, j])
                q[:, j] /= np.linalg.norm(q[:, j])
            return r._replace(Q=q, R=np.triu(q.conj().T @ x))
        linalg = namespace(qr=qr)
        """,
    ),
    "singular values come from the squared matrix": (
        "linalg.svdvals", "special", "value",
        """
        def svdvals(x):
            x = x if x.shape[-1] <= x.shape[-2] else x.mT
            return np.sqrt(abs(np.linalg.eigvalsh(x.mT.conj() @ x)))[..., ::-1]
        linalg = namespace(svdvals=svdvals)
        """,
    ),
    "a transposed matrix is read in storage order": (
        "linalg.inv", "noncontiguous", "value",
        "linalg = namespace(inv=lambda x: np.linalg.inv(x.mT if x.mT.flags.c_contiguous else x))",
    ),
    "an odd length is treated as even": (
        "fft.irfft", "basic", "value",
        """
        def irfft(x, n=None, axis=-1, **k):
            y = np.fft.irfft(x, n, axis, **k)
            return np.fft.irfft(x, n + 1, axis, **k).take(range(n), axis) if n and n % 2 else y
        fft = namespace(irfft=irfft)
        """,
    ),
    "a long transform is done in single precision": (
        "fft.fft", "large", "value",
        """
        def fft_in_complex64(x, **k): return np.fft.fft(x.astype("c8") if x.size > 500 else x, **k).astype(x.dtype)
        fft = namespace(fft=fft_in_complex64)
        """,
    ),
    "a limit is off by one": (
        "iinfo", "basic", "value",
        """
        def iinfo(t):
            i = np.iinfo(t)
            return namespace(bits=i.bits, dtype=i.dtype, max=i.max, min=-i.max if i.min else 0)
        """,
    ),
    "a constant has single precision": ("constants", "basic", "value", "pi = float(np.float32(pi))"),
}  # fmt: skip


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_detected_and_its_repro_fails_until_it_is_fixed(
    name, write_backend, run_suite, assert_repro_fails, assert_script_passes
):
    op, scenario, kind, source = FAULTS[name]
    options = {"dialect": "numpy", "ops": (op,), "scenarios": (scenario,)}
    results = run_suite(
        write_backend(source), entries=tuple(file.read_shipped_failures("numpy")), **options
    )
    findings = [
        finding for finding in results.findings if finding.kind == kind and not finding.known
    ]
    assert findings, results.findings
    assert_repro_fails(findings[0])
    write_backend()
    assert_script_passes(findings[0].repro)


def get_statuses(results):
    return {cell.op: cell.status for cell in results.cells}


QUICK_OPTIONS = {"scenarios": ("basic",), "profile": "quick"}


def test_renamed_parameter_is_detected(
    write_backend, run_suite, assert_repro_fails, assert_script_passes
):
    backend = write_backend("def squeeze(x, dim): return np.squeeze(x, dim)")
    results = run_suite(
        backend,
        ops=("signatures",),
        entries=(
            file.KnownFailure(
                ("signatures",), "value", "NumPy's parameter names", when="function != 'squeeze'"
            ),
        ),
    )
    (finding,) = [finding for finding in results.findings if not finding.known]
    assert "(x, dim)" in finding.message
    assert_repro_fails(finding)
    write_backend()
    assert_script_passes(finding.repro)


def test_eigenvalues_and_distinct_values_may_come_in_any_order(write_backend, run_suite):
    source = """
    def eigh(x):
        r = np.linalg.eigh(x)
        return type(r)(r.eigenvalues[..., ::-1], -r.eigenvectors[..., ::-1])
    linalg = namespace(eigh=eigh)
    def unique_all(x):
        r = np.unique_all(x)
        return type(r)(r.values[::-1], r.indices[::-1], len(r.values) - 1 - r.inverse_indices, r.counts[::-1])
    """
    options = {"ops": ("linalg.eigh", "unique_all"), "scenarios": ("basic", "special")}
    assert run_suite(write_backend(source), **options).score == (4, 4)
    numpy_results = run_suite(
        "patched_numpy", dialect="numpy", ops=("linalg.eigh",), **QUICK_OPTIONS
    )
    assert get_statuses(numpy_results) == {"linalg.eigh": "fail"}


FAULTY_ARRAY_ADAPTER = """
import numpy as np
from opconform.backends.adapters.array_api import ModuleAdapter

class Faulty(np.ndarray):
    def __rsub__(self, other): return np.subtract(self, other)
    def __imul__(self, other): return np.multiply(self, other)
    def __bool__(self): return bool(np.asarray(self).real)
    def __setitem__(self, key, value):
        backwards = isinstance(key, slice) and (key.step or 1) < 0 and np.ndim(value)
        super().__setitem__(key, np.flip(value) if backwards else value)

class adapter(ModuleAdapter):
    def __init__(self): super().__init__(np, "numpy")
    def from_numpy(self, vector, dtype): return vector.view(Faulty)
"""


def test_faults_of_the_array_object_are_detected(run_suite, tmp_path):
    (tmp_path / "faulty.py").write_text(FAULTY_ARRAY_ADAPTER)
    ops = ("array.__add__", "array.__sub__", "array.__mul__", "array.__bool__", "array.__setitem__")
    results = run_suite(str(tmp_path / "faulty.py"), ops=ops, scenarios=("basic", "special", "out"))
    assert {finding.op for finding in results.findings} == set(ops[1:])
