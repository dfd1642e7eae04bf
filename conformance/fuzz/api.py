"""`check_program`: runs a program from the Hypothesis strategy in the caller's process."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from hypothesis import reject

from opconform.backends import catalog
from opconform.backends.programs.execution import ProgramExecutor
from opconform.conformance.fuzz.comparison import find_failure
from opconform.conformance.fuzz.lowering import lower_program
from opconform.conformance.fuzz.repro_script import build_program_script
from opconform.strategies.program_generation.example import GeneratedProgram

Function = Callable[..., Any]


@cache
def _get_executor(library: str) -> ProgramExecutor:
    return ProgramExecutor(catalog.load(library, None)(), uses_source=True)


def check_program(
    program: GeneratedProgram, compile_function: Callable[[Function], Function] | None = None
) -> None:
    """Run `program` on the CPU, and raise AssertionError with a script if a result is wrong.

    `compile_function`, such as `torch.compile`, maps the program's Python function to the function
    under test. If the program also fails without it, Hypothesis discards the example.
    """
    executor, target = _get_executor(program.target.dialect), program.target
    request = lower_program(target, program)
    for transform in [None, compile_function] if compile_function else [None]:
        with np.errstate(all="ignore"):
            response = executor.execute(request, transform)
        if failure := find_failure(program, response, checks_sharing=target.allows_writes):
            if transform is not compile_function:
                reject()
            expression = "compile_function(program)" if transform else ""
            script = build_program_script(executor.templates, request, failure, expression, 0)
            raise AssertionError(f"{failure.message}\n\n{script}")
