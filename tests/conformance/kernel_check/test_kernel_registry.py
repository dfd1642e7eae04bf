"""`check` accepts the library's own function as the kernel of each op."""

import pytest

from opconform.backends import catalog
from opconform.conformance import check
from opconform.conformance.kernel_check import api
from opconform.conformance.kernel_check import parameters as kernel_parameters
from opconform.conformance.kernel_check.interface import inspect_kernel
from opconform.conformance.known_failures import file
from opconform.conformance.session.settings import Settings
from opconform.oracle.dialects import DIALECTS
from opconform.oracle.dtypes import float32


def list_library_functions(backend):
    adapter = catalog.load(backend, backend)()
    for signature in DIALECTS[backend].values():
        # A call wrapper without a function, such as reading an attribute, has nothing to call.
        name = signature.function.rpartition(":")[2]
        if name and adapter.dtypes(signature.function):
            yield signature, adapter.function(name)


def collect_errors(backend, functions, monkeypatch):
    entries = tuple(file.read_shipped_failures(backend))
    monkeypatch.setattr(api, "Settings", lambda *a, **k: Settings(*a, **k | {"entries": entries}))
    monkeypatch.setattr(Settings, "get_call_count", lambda self, op, scenario: 8)
    options = {"backend": backend, "scenarios": "basic", "profile": "quick", "verbose": False}
    errors = {}
    for signature, function in functions:
        is_float = float32 in signature.accepts and float32 in signature.op.dtypes
        dtypes = "float32" if is_float and signature.op.operands else None
        try:
            check(function, signature.op.name, dtypes=dtypes, **options)
        except (AssertionError, TypeError, ValueError) as error:
            errors[signature.op.name] = str(error)
    return errors


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("start", [0, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_library_function_passes_as_the_kernel_of_each_op(start, backend, monkeypatch):
    functions = [*list_library_functions(backend)]
    assert len(functions) > 200
    assert collect_errors(backend, functions[start::2], monkeypatch) == {}


def has_named_parameters(function):
    parameters = inspect_kernel(function).parameters
    return parameters and all(
        parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters
    )


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_replacement_with_the_signature_of_the_library_function_passes(backend, monkeypatch):
    monkeypatch.setattr(kernel_parameters, "_is_library_function", lambda *arguments: False)
    functions = [
        (signature, function)
        for signature, function in list_library_functions(backend)
        if has_named_parameters(function)
        and not (signature.rule.extra_keywords or ":" in signature.function)
    ]
    assert len(functions) > 50
    assert collect_errors(backend, functions, monkeypatch) == {}
