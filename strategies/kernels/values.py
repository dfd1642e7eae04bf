"""Recipes for the elements of an operand, and the generator that expands them on any device."""

from typing import Any

from msgspec import Struct


class Recipe(Struct, frozen=True, omit_defaults=True):
    """The keyword arguments of `generate_values`.

    Numbers that may be infinite are strings, because JSON has no infinity.
    """

    pattern: str = "normal"
    scale: float = 1.0
    offset: float = 0.0
    structure: str = ""
    choices: tuple[str, ...] = ()
    mask: str = ""
    mask_value: str = "-inf"
    mask_fraction: float = 0.25


EXAMPLE = Recipe("example")
"""Stands for the elements of the example input itself."""


def generate_values(
    xp: Any,
    draw_samples: Any,
    shape: tuple[int, ...],
    pattern: str = "normal",
    scale: float = 1.0,
    offset: float = 0.0,
    structure: str = "",
    choices: tuple[str, ...] = (),
    mask: str = "",
    mask_value: str = "-inf",
    mask_fraction: float = 0.25,
) -> Any:
    """Return a floating array. `draw_samples` takes "normal" or "uniform", and a shape.

    A repro script has the statements that run for its arguments, so the result is always `x`.
    """
    is_uniform = pattern in ("uniform", "integers", "choices")
    x = draw_samples("uniform" if is_uniform else "normal", shape)
    if not shape or 0 in shape:
        x = xp.floor(x * scale) if pattern == "integers" else x * scale
        x = x * 0 + float(choices[0]) if choices else x + offset
        return x
    width = shape[-1]
    row_shape = (*shape[:-1], 1)
    column = xp.arange(width, device=x.device)
    if pattern == "positive":
        x = abs(x)
    elif pattern == "ties":
        x = xp.round(x.clip(-2, 2))
    elif pattern == "constant rows":
        row_kind = xp.arange(x.reshape(-1, width).shape[0], device=x.device).reshape(row_shape) % 3
        x = xp.where(row_kind == 2, x, x[..., :1] * row_kind)
    elif pattern == "row scales":
        x = x * 10 ** (draw_samples("uniform", row_shape) * 5 - 3)
    elif pattern == "magnitudes":
        x = x * 10 ** (draw_samples("uniform", shape) * 5 - 3)
    elif pattern == "outliers":
        x = xp.where(
            column == xp.floor(draw_samples("uniform", row_shape) ** 0.3 * width), 200.0, x
        )
    elif pattern == "heavy tail":
        for axis in range(len(shape)):
            x.swapaxes(0, axis)[-1] *= shape[axis] ** 0.5 / 2 if shape[axis] > 64 else 1
    elif pattern == "ramp":
        x = x / 100 + column / width
    elif pattern == "choices":
        x = xp.where(x < scale, x * 0 + float(choices[0]), float(choices[1]))
    if structure == "unique":
        population_shape = (*shape[:-1], int(scale))
        population = xp.argsort(draw_samples("uniform", population_shape))
        x = population[..., :width] + x * 0 + offset
    elif pattern == "integers":
        x = xp.floor(x * scale) + offset
    elif pattern != "choices":
        x *= scale
        x += offset
    if structure in ("sorted", "boundaries"):
        x = x.reshape(-1)[xp.argsort(x.reshape(-1))].reshape(shape)
    if structure == "boundaries":
        x[..., -1], x[..., 0] = offset + scale - 1, offset
    elif structure in ("triu", "tril"):
        x = getattr(xp, structure)(x)
    elif structure == "symmetric" and shape[-1] == shape[-2]:
        x = xp.triu(x) + xp.triu(x, 1).swapaxes(-1, -2)
    elif structure == "repeated halves":
        x = x[..., column % max(width // 2, 1)]
    elif structure == "repeated pairs":
        x = x[..., column // 2 * 2]
    elif structure in ("probabilities", "log probabilities"):
        x = x - xp.amax(x, axis=-1, keepdims=True)
        x = x - xp.log(xp.exp(x).sum(axis=-1, keepdims=True))
        x = xp.exp(x) if structure == "probabilities" else x
    if mask in ("leading", "trailing"):
        kept_count = xp.floor(draw_samples("uniform", row_shape) ** 4 * width) + 1
        is_masked = column < width - kept_count if mask == "leading" else column >= kept_count
    elif mask == "rows":
        is_masked = draw_samples("uniform", row_shape) < 0.5
    elif mask:
        is_masked = draw_samples("uniform", shape) < mask_fraction
    if mask:
        x = xp.where(is_masked, float(mask_value), x)
    return x
