"""Parsing known-failures files and their conditions."""

import pytest

from opconform.conformance.known_failures import file

ENTRY = """[[failure]]
ops = ["cumulative_sum"]
kind = "value"
dtypes = ["float32"]
when = "ndim == 1"
reason = "It is off by one."
"""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + ENTRY,
        ENTRY.replace("\n", "\r\n"),
        ENTRY.replace("cumulative_sum", " CumSum"),
        ENTRY.replace("kind", "Kind").replace("value", "VALUE").replace("float32", "Float32"),
        ENTRY.replace('ops = ["cumulative_sum"]', 'op = "cumsum"'),
        ENTRY.replace("[[failure]]", "[Failure]"),
    ],
)
def test_parsing_ignores_bom_line_endings_case_and_aliases(text, read_entries):
    assert read_entries(text) == read_entries(ENTRY)


def test_condition_is_case_insensitive_except_for_message_text(read_entries):
    condition = "NDim == 1 and Got == 'NaN' and 'Float32' in dtypes and 'NaN' in message"
    (entry,) = read_entries(ENTRY.replace("ndim == 1", condition))
    variables = {"ndim": 1, "got": "nan", "dtypes": ["float32"]}
    assert entry.evaluate_condition({**variables, "message": "a NaN"}.get)
    assert not entry.evaluate_condition({**variables, "message": "a nan"}.get)


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (ENTRY.replace("when", "whne"), "entry 1: unknown key 'whne'; the nearest is 'when'"),
        (ENTRY.replace("cumulative_sum", "cumsun"), "unknown op 'cumsun'"),
        (ENTRY.replace('"value"', '"values"'), "the nearest is 'value'"),
        (ENTRY.replace("ndim", "ndims"), "the nearest is 'ndim'"),
        (ENTRY.replace("ndim == 1", "got == 'zeros'"), "never 'zeros'"),
        (ENTRY.replace("== 1", "= 1"), "cannot read the condition"),
        (ENTRY.replace("ndim == 1", "__import__('os')"), "may call only"),
        (ENTRY.replace("It is off by one.", " "), "needs at least one op and a reason"),
        (ENTRY.replace('kind = "value"\n', ""), "kind"),
        (ENTRY.replace("[[failure]]", "[[failures]]"), "the nearest is 'failure'"),
        (ENTRY + 'versions = "new"', "new"),
        (ENTRY + 'scenarios = ["emtpy"]', "the nearest is 'empty'"),
        (ENTRY + "stray", "line 7|end of document"),
        (ENTRY.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_entry_raises_an_error_that_names_the_cause(text, expected_text, read_entries):
    with pytest.raises(file.KnownFailuresError, match=expected_text) as raised:
        read_entries(text)
    assert "known.toml" in str(raised.value)


@pytest.mark.parametrize(
    "condition",
    [
        "(" * 5000 + "ndim" + ")" * 5000,
        "not " * 4000 + "ndim",
        "-" * 9000 + "ndim",
        "+".join(["1"] * 9000),
        "+".join(["1"] * 500),
        "shape" + "[0]" * 4000,
        " or ".join(["ndim"] * 2400),
        " < ".join(["1"] * 4000),
        " or ".join(["ndim == 1"] * 100_000),
        "ndim == 1 or 9 ** 9 ** 9 > 0",
        "size ** size ** size > 0",
        "(2 ** 4000) * (2 ** 4000) > 0",
        "1 << 10 ** 9 > 0",
        "len([[0] * 1000] * 1000) > 0",
        "len(shape * 10 ** 9) > 0",
        "len(message * 10 ** 9) > 0",
        "'%999999999d' % 1 == ''",
        "f'{1:999999999}' == ''",
        "len([size for size in shape]) > 0",
    ],
    ids=lambda condition: condition[:24],
)
def test_deep_or_expensive_condition_is_rejected_with_its_entry_number(condition, read_entries):
    with pytest.raises(
        file.KnownFailuresError, match=r"^known\.toml, entry 2: .*condition"
    ) as raised:
        read_entries(ENTRY + ENTRY.replace("ndim == 1", condition))
    assert len(str(raised.value)) < 400


def test_deeply_nested_toml_is_rejected(read_entries):
    with pytest.raises(file.KnownFailuresError, match=r"known\.toml"):
        read_entries("failure = " + "[" * 5000 + "]" * 5000)


@pytest.mark.parametrize(
    ("condition", "size", "expected"),
    [
        ("shape == (1,) * size", 2, True),
        ("2 ** size == 4 and size % 2 == 0 and 1 << size == 4", 2, True),
        (" or ".join(f"size == {size}" for size in range(300)), 299, True),
        ("size ** size > 0", 10**9, False),
        ("len((1,) * size) > 0", 10**12, False),
    ],
    ids=lambda value: str(value)[:24],
)
def test_cost_is_also_bounded_during_evaluation(condition, size, expected, read_entries):
    (entry,) = read_entries(ENTRY.replace("ndim == 1", condition))
    assert entry.evaluate_condition({"size": size, "shape": (1, 1)}.get) == expected
