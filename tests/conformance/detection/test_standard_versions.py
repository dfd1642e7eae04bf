"""Checking a backend against the version of the standard that it declares."""

import textwrap

import pytest


@pytest.fixture
def write_backend(write_backend):
    """Also import `namespace`, with which a test defines an extension such as `linalg`."""
    prelude = "from types import SimpleNamespace as namespace\n"
    return lambda source="": write_backend(prelude + textwrap.dedent(source))


def get_statuses(results):
    return {cell.op: cell.status for cell in results.cells}


QUICK_OPTIONS = {"scenarios": ("basic",), "profile": "quick"}


def test_missing_function_of_the_declared_version_fails(
    write_backend, run_suite, assert_repro_fails
):
    source = """
    __array_api_version__ = "2023.12"
    del hypot, nextafter, unique_values, fft
    linalg = namespace(det=np.linalg.det)
    """
    ops = ("hypot", "nextafter", "unique_values", "fft.fft", "linalg.det", "linalg.inv")
    results = run_suite(write_backend(source), ops=ops, **QUICK_OPTIONS)
    assert get_statuses(results) == {
        "hypot": "fail",
        "nextafter": "inapplicable",
        "unique_values": "unsupported",
        "fft.fft": "unsupported",
        "linalg.det": "pass",
        "linalg.inv": "fail",
    }
    assert results.backend.traits["api_version"] == "2023.12"
    assert [(finding.op, finding.kind) for finding in results.findings] == [
        ("hypot", "raised"),
        ("linalg.inv", "raised"),
    ]
    assert_repro_fails(results.findings[0])
    later_results = run_suite(
        "patched_numpy", ops=("nextafter",), api_version="2024.12", **QUICK_OPTIONS
    )
    assert get_statuses(later_results) == {"nextafter": "fail"}


@pytest.mark.slow_except_every(2)
@pytest.mark.parametrize(
    ("op", "source", "last_passing_version"),
    [
        ("add", "def add(a, b): return np.add(a.view(), b.view())", "2023.12"),
        ("expand_dims", "def expand_dims(x, axis): return np.expand_dims(x, axis + 0)", "2024.12"),
        ("meshgrid", "def meshgrid(*a, **k): return list(np.meshgrid(*a, **k))", "2024.12"),
        (
            "prod",
            """
            def prod(x, dtype=None, **k):
                return np.prod(x, dtype=dtype or {"f": "f8", "c": "c16"}.get(x.dtype.kind), **k)
            """,
            "2022.12",
        ),
    ],
)
def test_requirement_of_a_later_version_does_not_apply_to_an_earlier_one(
    op, source, last_passing_version, write_backend, run_suite
):
    next_version = f"{int(last_passing_version[:4]) + 1}.12"
    assert get_statuses(
        run_suite(
            write_backend(source), ops=(op,), api_version=last_passing_version, **QUICK_OPTIONS
        )
    ) == {op: "pass"}
    assert get_statuses(
        run_suite("patched_numpy", ops=(op,), api_version=next_version, **QUICK_OPTIONS)
    ) == {op: "fail"}


def test_unsupported_version_raises_an_error_that_names_the_option(write_backend, run_suite):
    with pytest.raises(ValueError, match=r"declares version '2021.12'.*--api-version"):
        run_suite(write_backend('__array_api_version__ = "2021.12"'))
    with pytest.raises(ValueError, match="add --dialect array-api"):
        run_suite("numpy", api_version="2024.12")
