"""How another process, or a repro script, gets the function of a user."""

import base64
import os
import pickle
import sys
import textwrap
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from opconform.backends.adapters.user_kernel import Kernel
from opconform.backends.repro_templates import ReproTemplates
from opconform.backends.worker import kernel_pickling

_MAX_EMBEDDED_BYTES = 1 << 20


@dataclass(frozen=True)
class _ImportedFunction:
    """Unpickles as the function itself."""

    directory: str
    module: str
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return import_function, (self.directory, self.module, self.name)


def pickle_object(value: Any) -> bytes | None:
    """Return the pickle of a namespace whose attribute `function` is `value`, if there is one."""
    data = kernel_pickling.pickle_kernel(cast(Any, SimpleNamespace(function=value)))
    if not data and (location := locate_function(value)):
        return pickle.dumps(SimpleNamespace(function=_ImportedFunction(**location)))
    return data


def locate_function(function: Any) -> dict[str, str] | None:
    """Return the directory, module and attribute from which `function` can be imported."""
    owner = getattr(function, "__self__", None)
    definition = owner if isinstance(owner, type) else getattr(function, "func", function)
    module = sys.modules.get(getattr(definition, "__module__", None) or "")
    if not module or not (file_name := getattr(module, "__file__", None)):
        return None
    path, module_name = Path(file_name).resolve(), module.__name__
    if module_name == "__main__":
        # Importing a script without this guard would run the check again.
        if not path.is_file() or "__main__" not in path.read_text(errors="replace"):
            return None
        module_name = path.stem
    names = [name for name, value in vars(module).items() if value is function]
    names += [
        f"{name}.{function.__name__}"
        for name, value in vars(module).items()
        if owner is not None and value is owner
    ]
    depth = module_name.count(".") + (path.name == "__init__.py")
    if not names or depth >= len(path.parents):
        return None
    return {"directory": str(path.parents[depth]), "module": module_name, "name": names[0]}


def import_function(directory: str, module: str, name: str) -> Any:
    sys.path.append(directory)
    function = import_module(module)
    for attribute in name.split("."):
        function = getattr(function, attribute)
    return function


def format_environment() -> list[str]:
    """Return the statements that give a repro script the mode in which Triton ran."""
    value = os.environ.get("TRITON_INTERPRET")
    return [f'os.environ.setdefault("TRITON_INTERPRET", {value!r})'] * bool(value)


def format_kernel_definition(kernel: Any) -> str:
    """Return the statements that define `kernel` in a repro script."""
    lines = format_environment()
    if location := locate_function(kernel):
        lines.append(f"sys.path.append({location['directory']!r})")
        return "\n".join([*lines, "kernel = import_module({module!r}).{name}".format(**location)])
    data = pickle_object(kernel)
    if not data or len(data) > _MAX_EMBEDDED_BYTES:
        return "kernel = ...  # It has no importable name and cannot be embedded. Assign it here."
    comment = "# The kernel has no importable name, so this is a copy. Replace it to test a fix."
    return "\n".join([*lines, comment, _format_unpickling("kernel", data)])


def _format_unpickling(name: str, data: bytes) -> str:
    chunks = "".join(
        f'    "{chunk}"\n' for chunk in textwrap.wrap(base64.b64encode(data).decode(), 90)
    )
    return f"{name} = pickle.loads(base64.b64decode(\n{chunks})).function"


def make_kernel_templates(templates: ReproTemplates, kernel: Kernel) -> ReproTemplates:
    """Return `templates` with calls of `kernel` instead of the library's function."""
    binding = pickle_object(replace(kernel, function=print))
    lines = [
        templates.imports,
        "import os, pickle",
        "from dataclasses import replace",
        "from importlib import import_module",
        format_kernel_definition(kernel.function),
        "# This maps the op's arguments to the kernel's parameters.",
        _format_unpickling("binding", binding) if binding else "binding = ...",
        "kernel = replace(binding, function=kernel)",
    ]
    arguments = '"{function}", [{positional}], dict({keywords})'
    call = f"kernel.call_as_op({templates.namespace}, {arguments})"
    return replace(templates, imports="\n".join(filter(None, lines)), call=call, around="{call}")
