"""Renders the page of faults from the shipped known-failures files."""

import re
import tomllib
from pathlib import Path
from typing import NamedTuple

KNOWN = Path(__file__).parents[1] / "backends" / "known"
COMMON = "from math import inf, nan\n\nimport numpy as np\nfrom pytest import raises"
TORCH = """import torch
import torch.nn.functional as F


def slope(function, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)[0]


def tangent(function):
    return lambda x: torch.func.jvp(function, (x,), (torch.ones_like(x),))[1]


def curvature(function, x):
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
    return torch.autograd.grad(gradient.sum(), x)[0]"""
JAX = """import jax
import jax.numpy as jnp

jax.config.update("jax_enable_x64", True)"""


class Library(NamedTuple):
    package: str
    version: str
    prelude: str = ""


LIBRARIES = {
    "torch": Library("torch", "2.13.0", TORCH),
    "torch-compile": Library("torch", "2.13.0", TORCH),
    "numpy": Library("numpy", "2.4.6"),
    "strict": Library("array-api-strict", "2.6.1", "import array_api_strict as xp"),
    "jax": Library("jax", "0.10.2", JAX),
    "scipy": Library("scipy", "1.17.1", "from scipy import special"),
}
"""By backend, the release in which its faults were confirmed."""

INTRODUCTION = f"""# Faults in current releases

These are the entries of the [shipped known-failures files](../backends/known), from which
`make docs` writes this page. Each is on the CPU. The most severe silently give wrong
results:

- torch: `conv2d` in channels-last memory, `cat` with `out=`, `scatter_add`, `median`, `tril`,
  half-precision `grid_sample`, and the gradients of `batch_norm`, `det` and `ldexp`;
- NumPy: `quantile` of integers, `sort` of float16, and `negative` and `isnan` with `out=`;
- array-api-strict: `isin`;
- JAX: `max` and `min` with a NaN, `any` of complex numbers, and `matrix_rank`.

Each snippet needs only its library, and runs in the tests. It asserts the **wrong** result, so it
fails once the fault is fixed. That of a crash kills the process, and that of a hang never returns.
A fault that depends on hardware, threads or the build of a library says so, and may be absent on
another machine. All snippets start with these lines:

```python
{COMMON}
```
"""


def read_entries(backend: str) -> list[dict]:
    return tomllib.loads((KNOWN / f"{backend}.toml").read_text())["failure"]


def render_page() -> str:
    parts = [INTRODUCTION]
    for backend, (package, version, prelude) in LIBRARIES.items():
        parts.append(
            f"## `{backend}`\n\n{len(read_entries(backend))} entries, in {package} {version}.\n"
        )
        parts += [f"```python\n{prelude}\n```\n"] * bool(prelude)
        for entry in read_entries(backend):
            ops = [f"`{op}`" for op in entry["ops"]]
            named = ", ".join(ops[:3]) + f" and {len(ops) - 3} more" * (len(ops) > 3)
            reason = re.sub(r"[*\[]", r"\\\g<0>", " ".join(entry["reason"].split()))
            reason += f" It depends on {entry['depends_on']}." if "depends_on" in entry else ""
            parts.append(f"{named} · **{entry['kind']}**. {reason}\n")
            parts.append(f"```python\n{entry['repro'].strip()}\n```\n")
    return "\n".join(parts)
