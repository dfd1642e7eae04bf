"""Which programs are skipped for repeating a failure."""

import numpy as np

from opconform.conformance.fuzz.patterns import FailingPatterns
from opconform.oracle.interpreter.program import Program, Statement, Variable
from opconform.oracle.tensors.array import Array
from opconform.strategies.program_generation.example import get_library_target

X, Y = Variable(0), Variable(1)


def build_sum(dtype, **options):
    statement = Statement("sum", {"x": X, **options}, (Y,))
    return Program((statement,), (Y,), ({X: Array.from_numpy(np.ones(2, dtype))},))


def test_failure_in_two_dtypes_excludes_all_dtypes_but_not_other_arguments():
    patterns = FailingPatterns(get_library_target("torch", ()))
    programs = [build_sum("int8", axis=0), build_sum("float32", axis=0), build_sum("int8")]
    assert [*map(patterns.occur_in, programs)] == [False, False, False]
    patterns.add(build_sum("int8", axis=0))
    patterns.add(build_sum("int8", axis=-1))
    assert [*map(patterns.occur_in, programs)] == [True, False, False]
    patterns.add(build_sum("int32", axis=0))
    assert [*map(patterns.occur_in, programs)] == [True, True, False]
