"""Loads a problem and a solution in KernelBench's format, in the worker process."""

import sys
from dataclasses import asdict, dataclass
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from opconform.conformance.kernel_check.kernel_source import format_environment
from opconform.conformance.reference_check.findings import KernelOrigin
from opconform.conformance.reference_check.problem import Problem
from opconform.conformance.reference_check.reference_behavior import describe_exception
from opconform.oracle.programs.trees import list_leaves, map_leaves

_MAX_EAGER_BYTES = 1 << 24
"""A larger example is built only if the check reaches it."""
_SAMPLE_EXTENT = 16


def import_file(path: str) -> Any:
    sys.path.append(str(Path(path).parent))
    spec = spec_from_file_location(f"kernelbench_{len(sys.modules)}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build_model(model_class: Any, problem: Any, seed: int, device: str, dtype: Any) -> Any:
    import torch

    torch.manual_seed(seed)
    arguments = problem.get_init_inputs()
    torch.manual_seed(seed)
    return model_class(*arguments).to(device=device, dtype=dtype and getattr(torch, dtype))


def _run_step(description: str, function: Any, *arguments: Any) -> Any:
    """Call `function`, and raise any exception as a ValueError that starts with `description`."""
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        text = describe_exception(error)
        cause = "needs more memory than there is" if "allocate" in text else "raised"
        raise ValueError(f"{description} {cause}: {text}".replace("raised:", "raised")) from None


def _import_definitions(path: str, names: tuple[str, ...]) -> Any:
    module = _run_step(f"importing {path}", import_file, path)
    if missing := [name for name in names if not callable(getattr(module, name, None))]:
        raise ValueError(f"{path} must define {', '.join(missing)}")
    return module


def _build_sample(get_inputs: Any) -> Any:
    """Return `get_inputs()` with each extent of each factory function limited."""
    import torch

    factories = {torch.rand, torch.randn, torch.randint, torch.zeros, torch.ones, torch.empty}

    def limit_extents(path: str, value: Any) -> Any:
        return min(value, _SAMPLE_EXTENT) if type(value) is int else value

    class LimitExtents(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            if function in factories:
                # The integers before the size of `randint` are the range of its values.
                start = len(args) - ("size" not in kwargs) if function is torch.randint else 0
                args = (*args[:start], *map_leaves(limit_extents, args[start:]))
                if "size" in kwargs:
                    kwargs = {**kwargs, "size": map_leaves(limit_extents, kwargs["size"])}
            return function(*args, **kwargs)

    with LimitExtents():
        return get_inputs()


@dataclass(frozen=True)
class KernelBenchSource:
    problem: str
    solution: str
    device: str | None
    dtype: str | None
    gradients: bool
    seed: int

    def _convert_inputs(self, inputs: Any, device: str) -> Any:
        import torch

        def convert_leaf(path: str, leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return leaf
            is_cast = self.dtype and leaf.is_floating_point()
            return leaf.to(device, getattr(torch, self.dtype or "") if is_cast else leaf.dtype)

        return map_leaves(convert_leaf, inputs)

    def _describe_large_example(self, problem: Any, device: str) -> tuple[Any, Any] | None:
        """Return the example as meta tensors and a small sample of it, if it is large."""
        import psutil
        import torch

        try:
            with torch.device("meta"):
                inputs = self._convert_inputs(problem.get_inputs(), "meta")
        except Exception:  # it depends on its own values, so it has to be built
            return None
        byte_count = sum(getattr(leaf, "nbytes", 0) for _, leaf in list_leaves(inputs))
        capacity = psutil.virtual_memory().total
        if device.startswith("cuda"):
            capacity = torch.cuda.mem_get_info(device)[1]
        if byte_count > capacity:
            raise ValueError(
                f"the example is too large for memory: get_inputs() of {self.problem} returns "
                f"{byte_count / 2**30:,.1f} GiB, and {device} has {capacity / 2**30:,.1f} GiB"
            )
        if byte_count <= _MAX_EAGER_BYTES:
            return None
        try:
            return inputs, self._convert_inputs(_build_sample(problem.get_inputs), "cpu")
        except Exception:
            return None

    def load_problem(self) -> Problem:
        import torch

        device = self.device or ("cuda" if torch.cuda.is_available() else "cpu")
        device = str(_run_step(f"--device {device}", torch.ones(1).to, device).device)
        _run_step(f"--device {device}", torch.ones(1, device=device).cpu)
        problem = _import_definitions(self.problem, ("Model", "get_inputs", "get_init_inputs"))
        solution = _import_definitions(self.solution, ("ModelNew",))
        torch.manual_seed(self.seed)
        large_example = self._describe_large_example(problem, device)
        arguments = problem, self.seed, device, self.dtype
        reference = _run_step("constructing Model", build_model, problem.Model, *arguments)
        kernel = _run_step("constructing ModelNew", build_model, solution.ModelNew, *arguments)

        def load_inputs() -> Any:
            torch.manual_seed(self.seed)
            return self._convert_inputs(problem.get_inputs(), device)

        if not large_example:
            inputs = _run_step("get_inputs()", load_inputs)
            return Problem(kernel, reference, inputs, gradients=self.gradients)
        return Problem(
            kernel,
            reference,
            large_example[0],
            gradients=self.gradients,
            device=device,
            sample_inputs=large_example[1],
            load_inputs=load_inputs,
        )

    def locate_kernel(self, name: str, device: str) -> KernelOrigin:
        """Return the statements and data with which a script or a replay rebuilds the kernel."""
        options = f"{self.seed}, {device!r}, {self.dtype!r}"
        lines = [
            *format_environment(),
            f"problem = import_file({self.problem!r})",
            f"solution = import_file({self.solution!r})",
            f"kernel = build_model(solution.ModelNew, problem, {options})",
        ]
        locator = {"kernelbench": asdict(self)}
        return KernelOrigin(name, "\n".join(lines), locator, (import_file, build_model))
