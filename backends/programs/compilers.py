"""How the backends that compile whole functions are invoked, as source code."""

from typing import NamedTuple


class Compiler(NamedTuple):
    expression: str
    """Compiles `program`. {options} is empty for the default compiler backend."""
    reset_statement: str
    """Discards all that was compiled before."""
    option: str = ""
    """Selects the compiler backend {name!r}. It is empty if there is only one."""
    stages: tuple[str, ...] = ("",)
    """The compiler backends that run longer and longer prefixes of the default one, the last."""
    needs_static_shapes: bool = False
    """No shape may depend on the elements of an array."""
    batch_function: str = ""
    """A `module:function` that compiles a merged program faster than `expression` does."""

    def format_expression(self, name: str) -> str:
        is_default = name == self.stages[-1]
        return self.expression.format(options="" if is_default else self.option.format(name=name))


COMPILERS = {
    "torch-compile": Compiler(
        "torch.compile(program{options})",
        "torch.compiler.reset()",
        ", backend={name!r}",
        ("aot_eager", "inductor"),
        batch_function="opconform.backends.adapters.torch.kernel_grouping:compile_batch",
    ),
    "jax-jit": Compiler(
        "jax.jit(program)", "jax.clear_caches()", stages=("xla",), needs_static_shapes=True
    ),
}
"""By backend name, without its device."""

EAGER_BACKENDS = {"torch-compile": "torch", "jax-jit": "jax"}


def get_eager_backend(name: str) -> str:
    """Return the backend that runs the library of `name` on its device, without compiling."""
    library, separator, device = name.partition(":")
    return f"{EAGER_BACKENDS.get(library, library)}{separator}{device}"


def get_worker_backend(name: str) -> str:
    """Return the backend whose adapter runs the programs of `name`. `jax-jit` has no adapter."""
    return get_eager_backend(name) if name.partition(":")[0] == "jax-jit" else name
