"""Makes an adapter declare the compile time of `torch-compile`, and log it without spending it."""

from dataclasses import replace
from pathlib import Path

from torch.utils._pytree import tree_map

COMPILE_SECONDS = 3
BATCHED_COMPILE_SECONDS = 0.1


def get_log_path(fault_path):
    """Return the file that has one line, in seconds, for each simulated compilation."""
    return Path(f"{fault_path}.seconds")


def add_simulated_compiler(adapter_class, log_path, *, is_batched):
    """Return a subclass of `adapter_class` that gets the calls of a compiling backend."""
    compiled_forms = set()

    def log_seconds(seconds):
        with log_path.open("a") as log:
            print(seconds, file=log)

    class CompilingAdapter(adapter_class):
        is_in_batch = False

        def declare(self):
            return replace(
                super().declare(),
                modes=(),
                compile_seconds=COMPILE_SECONDS,
                batched_compile_seconds=BATCHED_COMPILE_SECONDS if is_batched else 0,
                longest_compile=1,
            )

        def _describe_argument(self, value):
            is_array = hasattr(value, "ndim") and not isinstance(value, type)
            return f"{value.dtype} {value.shape} {self.strides(value)}" if is_array else value

        def call(self, *call):
            result = super().call(*call)  # a call that raises does so before code is generated
            form = repr(tree_map(self._describe_argument, call))
            if not self.is_in_batch and form not in compiled_forms:
                compiled_forms.add(form)
                log_seconds(COMPILE_SECONDS)
            return result

        def _run_calls(self, calls):
            self.is_in_batch = True
            try:
                return [call.run(self) for call in calls]
            finally:
                self.is_in_batch = False

        def can_batch(self, call):
            return bool(self._run_calls([call]))

        def compile_batch(self, calls):
            log_seconds(COMPILE_SECONDS + BATCHED_COMPILE_SECONDS * len(calls))
            return self._run_calls

    return CompilingAdapter
