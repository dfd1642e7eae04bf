"""The statements of a repro script that build one array."""

import re

import numpy as np
from msgspec.structs import asdict

from opconform.conformance.reference_check.messages import ArrayRecord
from opconform.conformance.reference_check.source_code import specialize_function
from opconform.oracle.programs.precision import get_precision
from opconform.strategies.kernels.values import EXAMPLE, Recipe, generate_values

_DRAW = re.compile(r"draw_samples\('(\w+)', (\([^)]*\))\)")
_IDENTITIES = ("x *= 1.0", "x += 0.0")


def _is_narrow(dtype: str) -> bool:
    return "float" in dtype and dtype != "float64"


class _TorchWriter:
    """Follows `libraries.torch.make_array`."""

    namespace = "torch"

    def __init__(self, record: ArrayRecord) -> None:
        self._record = record
        self._device = f", device={record.device!r}" * (record.device != "cpu")
        self._is_single = _is_narrow(record.dtype) or record.device.startswith("mps")

    def format_seed(self, seed: int) -> str:
        return f"torch.manual_seed({seed})"

    def format_draw(self, distribution: str, shape: str) -> str:
        function = "randn" if distribution == "normal" else "rand"
        dtype = "" if self._is_single else ", dtype=torch.float64"
        return f"torch.{function}({shape}{dtype}{self._device})"

    def format_conversion(self, values: str, recipe: Recipe) -> str:
        dtype = self._record.dtype
        cast = f".to(torch.{dtype})" * (dtype != "float32")
        return values + cast + ".contiguous()" * bool(recipe.structure)

    def format_literal(self, elements: str, reshape: str) -> str:
        return f"torch.tensor({elements}, dtype=torch.{self._record.dtype}{self._device}){reshape}"


class _NumpyWriter:
    """Follows `libraries.numpy.make_array`. JAX's arrays are made on the host too."""

    namespace = "np"

    def __init__(self, record: ArrayRecord, library: str) -> None:
        is_extension = record.dtype.startswith(("bfloat16", "float8"))
        self._dtype = f"ml_dtypes.{record.dtype}" if is_extension else repr(record.dtype)
        self._template = "{}"
        if library == "jax":
            self._template = f"jax.device_put({{}}, jax.devices({record.device!r})[0])"

    def format_seed(self, seed: int) -> str:
        return f"generator = np.random.default_rng({seed})"

    def format_draw(self, distribution: str, shape: str) -> str:
        return f"generator.{distribution}(size={shape})"

    def format_conversion(self, values: str, recipe: Recipe) -> str:
        return self._template.format(f"np.asarray({values}).astype({self._dtype}, order='C')")

    def format_literal(self, elements: str, reshape: str) -> str:
        return self._template.format(f"np.array({elements}, {self._dtype}){reshape}")


def _format_generation(
    writer: _TorchWriter | _NumpyWriter, name: str, **arguments: object
) -> list[str]:
    lines = [
        line for line in specialize_function(generate_values, arguments) if line not in _IDENTITIES
    ]
    lines = [_DRAW.sub(lambda match: writer.format_draw(*match.groups()), line) for line in lines]
    names = {"x": name, "xp": writer.namespace}
    return [re.sub(r"\bxp?\b", lambda match: names[match[0]], line) for line in lines]


def format_values(
    library: str, name: str, record: ArrayRecord, recipe: Recipe, seed_offset: int = 0
) -> list[str]:
    """Return statements that assign the elements to `name`, with size 1 where a stride is 0."""
    writer = _TorchWriter(record) if library == "torch" else _NumpyWriter(record, library)
    pairs = list(zip(record.shape, record.strides, strict=True))
    shape = tuple(extent if stride else min(extent, 1) for extent, stride in pairs)
    if (elements := record.stored_elements) is not None and (recipe == EXAMPLE or not seed_offset):
        if _is_narrow(record.dtype):  # the shortest decimals that round to the same values
            elements = [float(str(np.float32(element))) for element in elements]
        reshape = f".reshape({shape})" * (len(shape) != 1)
        return [f"{name} = {writer.format_literal(repr(elements), reshape)}"]
    if recipe == EXAMPLE:
        return [f"{name} = ...  # assign the example's, which is too large to embed"]
    arguments = {"shape": record.shape, **asdict(recipe)}
    lines = [writer.format_seed(record.seed + seed_offset)]
    lines += _format_generation(writer, name, **arguments)
    values = name
    if record.dtype.startswith("complex"):
        lines += _format_generation(writer, "imaginary", **arguments)
        values = f"({name} + 1j * imaginary)"
    elif record.dtype.startswith("float8"):
        limit = get_precision(record.dtype).highest
        values += f".clip({-limit}, {limit})"
    values = writer.format_conversion(values, recipe)
    if shape != record.shape:
        values += f"[{', '.join(':' if stride else ':1' for _, stride in pairs)}]"
    return lines + [f"{name} = {values}"] * (values != name)
