"""The cells of an op share a process, and a fault that spans them is reproduced."""

REMEMBERS_AN_EMPTY_CALL = """
seen_empty = False

def negative(x):
    global seen_empty
    seen_empty |= x.size == 0
    return np.positive(x) if seen_empty and x.size == 1 else np.negative(x)

def exp(x):
    return np.exp(x) + seen_empty
"""


def test_a_fault_that_an_earlier_cell_causes_is_reproduced_and_stays_in_its_op(
    run_suite, write_backend, assert_repro_fails
):
    backend = write_backend(REMEMBERS_AN_EMPTY_CALL)
    options = {"dtypes": ("float32",), "profile": "quick", "dialect": "array-api"}
    results = run_suite(backend, ops=("negative",), scenarios=("empty", "size1"), **options)
    (finding,) = results.findings
    assert (finding.scenario, finding.kind) == ("size1", "value")
    assert "passes alone, and fails after the call before it" in finding.notes
    assert_repro_fails(finding)
    results = run_suite(backend, ops=("negative", "exp"), scenarios=("basic", "empty"), **options)
    assert results.findings == []
