"""Lists the dtypes for which a library returns a result, but which its dialect does not test.

python -m benchmarks.accepted_dtypes BACKEND [--ops a,b] [--calls N]
"""

import argparse

import numpy as np

from opconform.conformance.diagnosis.shrink_passes import convert_dtype
from opconform.conformance.execution.case_checker import CaseChecker
from opconform.conformance.execution.prepared_case import prepare_case
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.oracle.dtypes import DType
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.expectation import Expectation
from opconform.oracle.families.declaration import QUERY
from opconform.strategies.case import Case
from opconform.strategies.generation.case_generation import draw_cases
from opconform.strategies.generation.choice_source import SeededChoiceSource
from opconform.strategies.generation.context import DrawContext
from opconform.strategies.scenarios import Scenario


def returns_result(checker: CaseChecker, dtype: DType, call_count: int) -> bool:
    """Return whether the backend accepts any of `call_count` calls that are cast to `dtype`."""
    signature, source_dtype = checker.signature, checker.signature.accepts[0]
    expectation = Expectation(call_error=Unspecified("the dtype is only probed"))
    for seed in range(call_count):
        source = SeededChoiceSource(seed)
        call = draw_cases(DrawContext.create(source, signature, Scenario.BASIC, source_dtype))[
            0
        ].call
        case = convert_dtype(Case(call), source_dtype, dtype)
        arrays = case.call.iter_arrays(signature.op.promoted_operands)
        if {array.dtype for _, array in arrays} == {dtype}:
            (checked,) = checker.check_cases([prepare_case(signature, case, expectation)])
            if checked.response.status == "returned":
                return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("--ops", type=lambda text: tuple(text.split(",")), default=())
    parser.add_argument("--calls", type=int, default=4)
    options = parser.parse_args()
    with Run(Settings(options.backend, ops=options.ops)) as run, np.errstate(all="ignore"):
        for name in dict.fromkeys(op for op, _ in run.cells):
            checker = run.make_checker(name)
            signature, op = checker.signature, checker.signature.op
            if op.family is QUERY or op.foreach or op.alias_of:
                continue
            untested = [
                dtype.name
                for dtype in signature.dtypes
                if dtype in checker.support.dtypes
                and dtype not in (*signature.accepts, *signature.rejects)
                and returns_result(checker, dtype, options.calls)
            ]
            if untested:
                print(f"{name}: {', '.join(untested)}", flush=True)


if __name__ == "__main__":
    main()
