"""`ProgramRunner`: runs programs in a backend's worker process, and returns their failures."""

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opconform.backends.programs.compilers import COMPILERS, Compiler, get_worker_backend
from opconform.backends.programs.execution import execute_programs
from opconform.backends.programs.protocol import (
    CallInputs,
    Function,
    Instruction,
    Name,
    ProgramRequest,
    ProgramResponse,
)
from opconform.backends.worker.client import Backend, is_process_lost
from opconform.backends.worker.protocol import Response
from opconform.conformance.execution.support import OpSupport
from opconform.conformance.fuzz.batching import merge_cases, split_cases, split_response
from opconform.conformance.fuzz.comparison import ProgramFailure, find_failure
from opconform.conformance.fuzz.lowering import lower_program
from opconform.conformance.fuzz.patterns import FailingPatterns
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.oracle.dialects import DIALECTS
from opconform.oracle.dialects.signature import restrict_dtypes
from opconform.oracle.dtypes import float32
from opconform.oracle.interpreter.execution import Target
from opconform.oracle.tensors.array import Array
from opconform.strategies.program_generation.generation import ProgramCase
from opconform.strategies.program_generation.op_selection import make_target

EAGER = None
"""The stage at which nothing is compiled."""
_STATEMENTS_PER_TIMEOUT = 20


def _make_run_target(run: Run, compiler: Compiler | None) -> Target:
    capabilities, declaration = run.capabilities, run.capabilities.declaration
    traits = declaration.traits
    if compiler and compiler.needs_static_shapes:
        traits = replace(traits, boolean_indexing=False, data_dependent_shapes=False)
    supports = [
        OpSupport(capabilities, run.get_signature(op))
        for op in DIALECTS[run.dialect]
        if op in (run.settings.ops or (op,))
    ]
    return make_target(
        run.dialect,
        [restrict_dtypes(s.signature, s.dtypes) for s in supports if not s.is_required_but_missing],
        declaration.dtypes,
        traits,
        allows_writes=capabilities.views,
    )


def start_run(settings: Settings) -> Run:
    name, preload = get_worker_backend(settings.backend), [execute_programs.__module__]
    return Run(settings, Backend(name, settings.dialect, preload=preload))


class ProgramRunner:
    def __init__(self, run: Run, compiler_backend: str | None = None) -> None:
        """Raises ValueError if the backend has no `compiler_backend` to choose."""
        self.run, self.templates = run, run.capabilities.declaration.phrases
        self.compiler = compiler = COMPILERS.get(run.settings.backend.partition(":")[0])
        self.target = _make_run_target(run, compiler)
        if compiler_backend and not (compiler and compiler.option):
            raise ValueError(
                f"--compiler {compiler_backend} needs --backend torch-compile, "
                f"not {run.settings.backend}"
            )
        self.stage = compiler_backend or (compiler.stages[-1] if compiler else EAGER)
        """The compiler backend under test."""
        self.compilation_count = 0
        self.failing_patterns = FailingPatterns(self.target)
        self.fell_back = False
        """Whether the last compilation compiled nothing."""

    @property
    def stages(self) -> list[str | None]:
        """The stages up to the one under test, the cheapest first."""
        stages = self.compiler.stages if self.compiler else ()
        cheaper = stages[: stages.index(self.stage)] if self.stage in stages else ()
        return list(dict.fromkeys([EAGER, *cheaper, self.stage]))

    @property
    def has_gradients(self) -> bool:
        """An adapter's `vjp` takes one op, so a whole program needs a template for any call."""
        return self.run.capabilities.declaration.gradients and "{call}" in self.templates.gradients

    def is_slow(self, stage: str | None) -> bool:
        """Return whether one compilation at `stage` takes seconds."""
        is_last = self.compiler and stage and stage not in self.compiler.stages[:-1]
        return bool(is_last and self.run.capabilities.declaration.compile_seconds >= 1)

    def get_timeout(self, request: ProgramRequest, stage: str | None) -> float:
        # An eager JAX program also compiles, one op at a time.
        seconds = self.run.settings.timeout * 2
        if stage or self.run.dialect == "jax":
            seconds += self.run.backend.compile_timeout_seconds
        return seconds * (1 + len(request.body.instructions) // _STATEMENTS_PER_TIMEOUT)

    def execute(
        self, cases: Sequence[ProgramCase], stage: str | None, *, is_batch: bool = False
    ) -> list[ProgramResponse]:
        responses = self._send_requests(
            [lower_program(self.target, c) for c in cases], stage, is_batch
        )
        for response in responses:
            if response.status == "setup-failed":
                raise RuntimeError(
                    f"the source of a generated program is wrong: {response.message}"
                )
        return responses

    def _send_requests(
        self, requests: Sequence[ProgramRequest], stage: str | None, is_batch: bool = False
    ) -> list[ProgramResponse]:
        """Run each request by itself. After a crash or a hang, a new process runs the others."""
        backend, settings = self.run.backend, self.run.settings
        task = partial(
            execute_programs, backend.name, settings.dialect, self.compiler, stage, is_batch
        )
        responses: list[ProgramResponse] = []
        self.compilation_count += len(requests) if stage else 0
        while len(responses) < len(requests):
            timeout = 0.0
            try:
                connection, stream = backend.start_task(partial(task, requests[len(responses) :]))
                for request in requests[len(responses) :]:
                    connection.settimeout(timeout := self.get_timeout(request, stage))
                    responses.append(pickle.load(stream))
                    if is_process_lost(Response("raised", responses[-1].message)):
                        backend.restart()
                        break
            except TimeoutError:
                backend.restart()
                responses.append(ProgramResponse("hang", f"no result within {timeout:.3g} s"))
            except (EOFError, OSError, pickle.UnpicklingError):
                responses.append(ProgramResponse("crash", f"the process {backend.describe_exit()}"))
        return responses

    def check_usable(self) -> None:
        """Raise ValueError if there is no op, or if the backend fails on a trivial program."""
        if not self.target.signatures:
            raise ValueError(
                f"programs for {self.run.settings.backend} cannot call any of the selected ops: "
                f"{', '.join(self.run.settings.ops)}"
            )
        # An eager library need not have any given op, so its program only returns the input.
        x, y = Name("x"), Name("y")
        identity = Function([x], [], [x])
        addition = Function([x], [Instruction("operator.__add__", (x, x), {}, [y], False)], [y])
        dtype = float32 if float32 in self.target.dtypes else self.target.dtypes[0]
        call = CallInputs([Array(dtype, (2,), np.ones(2, dtype.numpy))], ())
        request = ProgramRequest(identity, addition if self.stage else identity, [call], ())
        if message := self._send_requests([request], self.stage)[0].message:
            subject = f"the compiler {self.stage!r}" if self.stage else self.run.settings.backend
            raise ValueError(f"{subject} cannot run a trivial program: {message}")

    def _compare(self, case: ProgramCase, response: ProgramResponse) -> ProgramFailure | None:
        capabilities = self.run.capabilities
        checks_sharing = capabilities.views and capabilities.can_detect_aliasing
        return find_failure(case, response, checks_sharing=checks_sharing)

    def check_each(
        self, cases: Sequence[ProgramCase], stage: str | None
    ) -> list[ProgramFailure | None]:
        return list(map(self._compare, cases, self.execute(cases, stage)))

    def check(self, case: ProgramCase, stage: str | None) -> ProgramFailure | None:
        return self.check_each([case], stage)[0]

    def _compile_together(
        self, cases: Sequence[ProgramCase], stage: str | None
    ) -> tuple[ProgramFailure | None, list[ProgramFailure]]:
        """Return the failure of the merged program, and those of its parts if it returned."""
        merged = merge_cases(cases) if len(cases) > 1 else cases[0]
        (response,) = self.execute([merged], stage, is_batch=len(cases) > 1)
        self.fell_back = response.fell_back
        failure = self._compare(merged, response)
        if not failure or response.status != "returned":
            return failure, []
        return failure, [*filter(None, map(self._compare, cases, split_response(cases, response)))]

    def check_batch(self, cases: Sequence[ProgramCase]) -> list[ProgramFailure]:
        """Compile `cases` together, and return failures of programs that were run by themselves.

        If a failure needs several of the programs, it is that of their merged program.
        """
        failure, part_failures = self._compile_together(cases, self.stage)
        if not failure or len(cases) == 1:
            return [failure] if failure else []
        subsets = [[part.case] for part in part_failures] or split_cases(cases, failure)
        failures = [found for subset in subsets for found in self.check_batch(subset)]
        # A batch has compiler options that its script would lack, so it runs again without them.
        return failures or self.check_batch([failure.case])

    def find_symptom(
        self, cases: Sequence[ProgramCase], symptom: str, stage: str | None
    ) -> ProgramFailure | None:
        """Compile `cases` together, and return the failure of one that has `symptom`."""
        failure, part_failures = self._compile_together(cases, stage)
        failures: Iterable[ProgramFailure | None] = part_failures or [failure]
        if failure and not part_failures and len(cases) > 1:
            subsets = split_cases(cases, failure)
            failures = (self.find_symptom(subset, symptom, stage) for subset in subsets)
        return next((found for found in failures if found and found.symptom == symptom), None)
