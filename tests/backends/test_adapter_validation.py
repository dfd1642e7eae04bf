"""Error messages for invalid adapters, and the `check-backend` command."""

import pytest

from opconform.backends.catalog import BackendError


@pytest.mark.parametrize(
    ("header", "body", "message"),
    [
        ("import nowhere\n", "", r"mine.py failed in line 1: ModuleNotFoundError"),
        ("x = 1\n", "", "must define `adapter`"),
        ("def adapter(): return 3\n", "", "made a int, which has no method `declare`; subclass"),
        (
            "from opconform.backends import Library\nclass adapter(Library): pass\n",
            "",
            "`module` is not set",
        ),
        (None, "def declare(self): return {}", "`declare` returned a dict; return a Declaration"),
        (None, "def to_numpy(self, x): return x.tolist()", "`to_numpy` returned a list; return a"),
        (None, "def from_numpy(self, x, dtype): pass", "`from_numpy` returned a NoneType"),
        (None, "def from_numpy(self, x): return x", "`from_numpy` raised TypeError"),
        (None, "def dtypes(self, function): return True", "`dtypes` returned True; return a tuple"),
        (None, "only_ops = ['summ']", "`only_ops` has an unknown function 'summ'.*'sum'"),
        (None, "keyword = {}", "rename it `keywords`"),
        (None, "traits = {'tf32': True}", "give a Traits"),
        (None, "def __init__(self): pass", "must begin with `super"),
        (None, "only_ops = 'sum'", "make it a list"),
        (None, "only_dtypes = ['float']", "unknown dtype 'float'"),
        (None, "names = {'concat': 'cat'}", "`names` has 'cat' for concat"),
        (
            None,
            "def call(self, *a): os.abort()",
            "crashed or timed out on all 3 start-up probe calls.*SIGABRT",
        ),
    ],
)
def test_invalid_adapter_raises_an_error_that_names_the_file_and_the_fix(
    header, body, message, write_adapter, run_suite
):
    with pytest.raises(BackendError, match=message) as error:
        run_suite(write_adapter(body, header))
    assert "mine.py" in str(error.value)


def test_check_backend_names_each_dtype_and_view_that_is_wrong(write_adapter, call_cli):
    body = """
    names = {"flip": lambda x, axis: x}
    def from_numpy(self, vector, dtype):
        return vector.astype("f4").astype("f8") if vector.dtype == "f8" else vector
    """
    process = call_cli("check-backend", write_adapter(body))
    failing = [line.split(": `")[0] for line in process.stdout.splitlines() if "FAIL" in line]
    assert (process.returncode, failing) == (
        1,
        ["  FAIL round trip of float64", "  FAIL view: flip"],
    )
