import pytest
from hypothesis import find, given, settings

from opconform.conformance import check_program
from opconform.conformance.fuzz.serialization import decode_program, encode_program
from opconform.oracle.interpreter.expectation import compute_expectations
from opconform.strategies import programs

BASIC_OPS = ("add", "multiply", "negative", "sum", "flip", "permute_dims", "array.__setitem__")


@settings(max_examples=30)
@given(programs("numpy", ops=BASIC_OPS))
def test_numpy_agrees_with_the_oracle(generated):
    assert 2 <= len(generated.program.statements) <= 12
    assert set(generated.program.ops) <= set(BASIC_OPS)
    check_program(generated)


@settings(max_examples=20)
@given(programs("torch"))
def test_stored_program_has_the_expectations_from_its_generation(generated):
    """Generation executes rejected statements too, which must leave no trace."""
    decoded = decode_program(encode_program(generated.program))
    pairs = zip(
        generated.expectations, compute_expectations(generated.target, decoded), strict=True
    )
    for first, second in pairs:
        assert first.sharing == second.sharing
        assert [(x.dtype, x.shape, x.flat.tobytes()) for x in first.results] == [
            (x.dtype, x.shape, x.flat.tobytes()) for x in second.results
        ]


def test_compiler_that_copies_its_arguments_is_rejected():
    def compile_function(function):
        return lambda *arguments: function(*(argument.copy() for argument in arguments))

    def writes_to_input(generated):
        return generated.program.statements[0].target in generated.program.inputs

    strategy = programs("numpy", ops=("negative", "add"))
    generated = find(strategy, writes_to_input, settings=settings(phases=["generate"]))
    with pytest.raises(AssertionError, match=r"(?s)x\d.*expected.*compile_function\(program\)"):
        check_program(generated, compile_function)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"library": "cupy"}, "unknown library 'cupy'"),
        ({"kind": "backward"}, "unknown kind 'backward'"),
        ({"ops": ["finfo"]}, "cannot call any of"),
        ({"library": "numpy", "kind": "gradient"}, "numpy has no gradients"),
    ],
)
def test_bad_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        programs(**arguments)
