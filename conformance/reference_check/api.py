"""`check(kernel, reference=...)`."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from math import inf, prod
from pathlib import Path
from time import monotonic
from typing import Any

from opconform.backends.catalog import get_forward_mode_imports
from opconform.conformance.kernel_check import kernel_source
from opconform.conformance.kernel_check.options import CheckOptions, lookup_choice
from opconform.conformance.kernel_check.report import report_results
from opconform.conformance.reference_check import sources
from opconform.conformance.reference_check.client import KernelWorker, start_server
from opconform.conformance.reference_check.derivatives import (
    INPUT_SCENARIOS,
    MODES_BY_SCENARIO,
    add_derivative_checks,
)
from opconform.conformance.reference_check.findings import KernelOrigin
from opconform.conformance.reference_check.libraries import find_library_name, import_derivatives
from opconform.conformance.reference_check.problem import Problem, find_example_library
from opconform.conformance.reference_check.replay import rebuild_inputs
from opconform.conformance.reference_check.run import run_check
from opconform.oracle.modes import Mode
from opconform.oracle.programs.trees import list_leaves, map_leaves
from opconform.reports.results import Results
from opconform.strategies.kernels.plan import SCENARIOS

_MAX_FORKED_ELEMENTS = 1 << 22
"""A forked worker has one thread, so a larger example is worth the start of a new process."""
_JAX_OPTIONS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_platforms")


def name_kernel(kernel: Any) -> str:
    owner = getattr(kernel, "__self__", None)
    named = owner if isinstance(owner, type) else getattr(kernel, "func", kernel)
    name = str(getattr(named, "__name__", type(named).__name__))
    return "kernel" if name == "<lambda>" else re.sub(r"\W", "_", name)


def _is_fork_safe(library: str) -> bool:
    """Whether this process has started no runtime whose threads or device a fork would lose."""
    if sys.platform != "linux" or library == "jax":
        return False
    return library == "numpy" or not sys.modules["torch"].accelerator.is_available()


def _detach_array(path: str, leaf: Any) -> Any:
    """A tensor with a `grad_fn` cannot be pickled, and its graph is of no use."""
    return leaf.detach().requires_grad_() if getattr(leaf, "grad_fn", None) else leaf


def _make_source(
    kernel: Any, reference: Any, example_inputs: Any, options: dict[str, Any]
) -> sources.ProblemSource:
    library = find_example_library(example_inputs)
    arrays = [leaf for _, leaf in list_leaves(example_inputs) if find_library_name(leaf)]
    is_small = sum(prod(array.shape) for array in arrays) <= _MAX_FORKED_ELEMENTS
    if not (is_small and _is_fork_safe(library)):
        objects = kernel, reference, map_leaves(_detach_array, example_inputs)
        pickles = tuple(filter(None, map(kernel_source.pickle_object, objects)))
        if len(pickles) == len(objects):
            names = _JAX_OPTIONS * (library == "jax")
            jax_config = {name: getattr(import_module("jax").config, name) for name in names}
            return sources.PickledSource(pickles, options, jax_config)
        if library == "jax" or (library == "torch" and sys.modules["torch"].cuda.is_initialized()):
            raise ValueError(
                "the kernel or the reference cannot be pickled, and a forked process cannot use "
                "JAX or CUDA; define both at the top level of a module, or of a script that has "
                "an `if __name__ == '__main__'` guard"
            )
    key = id(options)
    sources.INHERITED_PROBLEMS[key] = partial(Problem, kernel, reference, example_inputs, **options)
    return sources.InheritedSource(key)


def check_against_reference(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    options: CheckOptions,
    /,
    *,
    example_inputs: Any,
    results: str | Path | None = None,
) -> Results:
    """Raise `KernelError` unless `kernel` computes what `reference` does. See docs/kernels.md."""
    __tracebackhide__ = True

    for name, function in (("kernel", kernel), ("reference", reference)):
        if not callable(function) or isinstance(function, type):
            raise TypeError(
                f"{name} must be a function, Function.apply or a module instance, got {function!r}"
            )
    library = find_example_library(example_inputs)
    if options.gradients and library == "numpy":
        raise ValueError("gradients=True needs torch or JAX arrays, and example_inputs has NumPy's")
    choices = (*SCENARIOS, *MODES_BY_SCENARIO)
    chosen = [lookup_choice("scenario", name, choices) for name in options.scenarios or SCENARIOS]
    derivative_scenarios = [name for name in chosen if name in MODES_BY_SCENARIO]
    value_scenarios = [name for name in chosen if name in SCENARIOS]
    if derivative_scenarios and (library == "numpy" or options.mutates):
        raise ValueError(
            f"scenario {derivative_scenarios[0]!r} needs torch or JAX arrays, and no `mutates`"
        )
    output_files, name = options.prepare_output_files(results), name_kernel(kernel)
    deadline = monotonic() + (options.time_limit or inf)

    def run_mode(mode: Mode | None) -> Results:
        """Check the kernel itself, or its derivative in `mode`."""
        run_options = replace(options, scenarios=INPUT_SCENARIOS if mode else value_scenarios)
        value_options = {"gradients": bool(options.gradients), "mutates": list(options.mutates)}
        problem_options: dict[str, Any] = {"mode": mode.value} if mode else value_options
        helpers = import_derivatives(library).QUOTED_FUNCTIONS if mode else ()
        if options.time_limit and mode:  # a mode that starts late still checks its first case
            run_options.time_limit = max(deadline - monotonic(), 1e-3)

        def locate_kernel(device: str) -> KernelOrigin:
            locator = {
                "library": library,
                "kernel": kernel_source.locate_function(kernel),
                "reference": kernel_source.locate_function(reference),
                "options": problem_options,
            }
            definition = kernel_source.format_kernel_definition(kernel)
            return KernelOrigin(name, definition, locator, helpers)

        try:
            source = _make_source(kernel, reference, example_inputs, problem_options)
            with (
                start_server(library, fork=isinstance(source, sources.InheritedSource)) as server,
                KernelWorker(server, source, options.timeout) as worker,
            ):
                return run_check(worker, name, locate_kernel, run_options)
        finally:
            sources.INHERITED_PROBLEMS.pop(id(problem_options), None)

    if derivative_scenarios:
        for module_name in get_forward_mode_imports(library):  # once, and not by each worker
            import_module(module_name)
        values = run_mode(None) if value_scenarios else None
        result = add_derivative_checks(values, name, library, derivative_scenarios, run_mode)
    else:
        result = run_mode(None)
    output_files.write(result)
    report_results(result, (), rebuild_inputs, verbose=options.verbose)
    return result
