"""Array API modules whose scalars or inspection functions differ from NumPy 2.4's."""

import numpy as np
import pytest

from opconform.backends.adapters.array_api import ModuleAdapter
from opconform.backends.worker.execution import execute_request
from opconform.backends.worker.protocol import Operand, Request, Slot
from opconform.oracle.tensors.array import Array

INSPECTION = """
import numpy as np
from numpy import *

__array_api_version__ = "2024.12"

class __array_namespace_info__(np.__array_namespace_info__):
    {body}
"""
BROKEN_METHODS = [
    "def __init__(self): raise NotImplementedError",
    "def dtypes(self, *, device=None, kind): return super().dtypes(kind=kind)",  # as in ndonnx
    "def default_dtypes(self, **keywords): raise NotImplementedError",
    "def default_dtypes(self, **keywords): return {}",
    "def capabilities(self): return None",
    "def default_device(self): raise NotImplementedError",
]
WITH_TRAITS = """
import patched_numpy
from opconform.backends import Library, Traits

class adapter(Library):
    module, traits = patched_numpy, Traits()
"""


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("backend", ["patched_numpy", "with_traits.py"])
@pytest.mark.parametrize("body", BROKEN_METHODS)
def test_faulty_inspection_function_fails_only_the_inspection_cell(
    body, backend, write_backend, run_suite, tmp_path
):
    write_backend(INSPECTION.format(body=body))
    (tmp_path / "with_traits.py").write_text(WITH_TRAITS)
    ops = ("add", "zeros", "__array_namespace_info__")
    results = run_suite(backend, ops=ops, scenarios=("basic",), dtypes=("float64",))
    statuses = {cell.op: cell.status for cell in results.cells}
    assert statuses == {"add": "pass", "zeros": "pass", "__array_namespace_info__": "fail"}
    assert len({finding.kind for finding in results.findings}) == 1


def test_default_dtypes_come_from_asarray_if_inspection_raises(write_backend, run_suite):
    source = """
def asarray(x, **keywords):
    return np.asarray(x, **{"dtype": float32 if type(x) is float else None, **keywords})
"""
    backend = write_backend(INSPECTION.format(body=BROKEN_METHODS[0]) + source)
    results = run_suite(backend, ops=("add",), scenarios=("empty",), profile="quick")
    assert results.backend.traits["default_floating"] == "float32"


def test_declared_device_has_no_memory_address(write_backend, run_suite):
    backend = write_backend(INSPECTION.format(body="def default_device(self): return object()"))
    results = run_suite(backend, ops=("add",), scenarios=("empty",), profile="quick")
    assert results.backend.device == "<object>"


def test_shared_immutable_scalar_is_not_aliasing():
    """From NumPy 2.6, DLPack exports the memory of a scalar, and `np.True_` is a singleton."""
    shared_memory = np.array(True)

    class ExportsScalars(ModuleAdapter):
        def to_numpy(self, array):
            return shared_memory if array is np.True_ else super().to_numpy(array)

    request = Request("any", [Slot(0)], {}, [Operand(Array.from_numpy([1.0]), ())], call_twice=True)
    outcome = execute_request(ExportsScalars(np, "numpy"), request)
    assert (outcome.status, outcome.aliased) == ("returned", [])


def test_numpy_predicates_that_return_scalars_pass(run_suite):
    results = run_suite(
        "numpy", ops=("any", "isnan", "less"), scenarios=("size1",), profile="quick"
    )
    assert [cell.status for cell in results.cells] == ["pass"] * 3
