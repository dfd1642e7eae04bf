"""Named variations of an operand's values, and the recipe of each within the operand's domain."""

from collections.abc import Sequence
from itertools import combinations

from msgspec.structs import replace

from opconform.strategies.kernels.operands import Domain, OperandSpec
from opconform.strategies.kernels.values import EXAMPLE, Recipe

ORDINARY = "ordinary values"
"""Random values with the distribution of the example."""
EXAMPLE_VALUES = "the example's values"

REAL_VARIATIONS = {
    "standard normal values": Recipe(),
    "scale 0.001": Recipe(scale=1e-3),
    "scale 1000": Recipe(scale=1e3),
    "mean 1000": Recipe(offset=1e3),
    "only negative values": Recipe("positive", scale=-1.0, offset=-0.5),
    "scale 30": Recipe(scale=30.0),
    "ties and zeros": Recipe("ties"),
    "constant rows": Recipe("constant rows"),
    "mean -1000": Recipe(offset=-1e3),
    "only zeros": Recipe(scale=0.0),
    "mean 30": Recipe(offset=30.0),
    "scale 4": Recipe(scale=4.0),
    "scale 0.03": Recipe(scale=0.03),
    "only positive values": Recipe("positive", offset=0.5),
    "rows of different scales": Recipe("row scales"),
    "magnitudes from 0.001 to 100": Recipe("magnitudes"),
    "one outlier in each row": Recipe("outliers"),
    "increasing rows": Recipe("ramp", scale=200.0),
    "decreasing rows": Recipe("ramp", scale=-200.0),
}
INFINITE_VARIATIONS = {
    "leading runs of -inf": Recipe(mask="leading"),
    "trailing runs of -inf": Recipe(mask="trailing"),
    "scattered -inf": Recipe(mask="random", mask_fraction=0.1),
}
UNDEFINED_VARIATIONS = {
    "scattered NaN": Recipe(mask="random", mask_value="nan", mask_fraction=0.02),
    "scattered +inf": Recipe(mask="random", mask_value="inf", mask_fraction=0.02),
}
"""Unlike a mask of -inf, these are not part of a kernel's normal use."""
NONFINITE_VARIATIONS = INFINITE_VARIATIONS | UNDEFINED_VARIATIONS
BELOW_MASK_CONSTANT = "mean -100000"
"""Below the finite constants, such as -10,000, that kernels use in place of -inf."""
HEAVY_TAIL, TINY = "large elements at the end of each long axis", "scale 1e-6"
HUGE = "positive values of scale 1e9"
"""Their squares and the sums of those are finite in float32, but a product of two sums is not."""
_RECIPES = {
    **REAL_VARIATIONS,
    **NONFINITE_VARIATIONS,
    BELOW_MASK_CONSTANT: Recipe(offset=-1e5),
    HEAVY_TAIL: Recipe("heavy tail"),
    TINY: Recipe(scale=1e-6),
    HUGE: Recipe("positive", scale=1e9),
}
COTANGENT_VARIATIONS = {
    ORDINARY: Recipe(),
    TINY: _RECIPES[TINY],
    "scale 65536": Recipe(scale=65536.0),
}
"""A mean over many elements gives tiny cotangents, and loss scaling gives large ones."""
LARGE_VARIATIONS = {
    name
    for name, recipe in _RECIPES.items()
    if max(abs(recipe.scale), abs(recipe.offset)) >= 30
    or recipe.pattern in ("row scales", "magnitudes", "outliers")
}
"""Those with elements of about 100 or more, at which `exp` overflows in float32."""
HIGHEST, LOWEST = "only its highest value", "only its lowest value"
_DUPLICATES, _NO_SENTINEL, _ONLY_SENTINELS = "many duplicates", "no sentinel", "only sentinels"
_MASK_VARIATIONS = {
    "a leading masked run": "leading",
    "a trailing masked run": "trailing",
    "fully masked rows": "rows",
}


def list_discrete_variations(domain: Domain) -> list[str]:
    """Return the variations of an integer operand or a mask."""
    if domain.kind == "choices":
        return [*_MASK_VARIATIONS, HIGHEST, LOWEST]
    variations = [] if domain.structure == "unique" else [_DUPLICATES, HIGHEST, LOWEST]
    return variations + [_NO_SENTINEL, _ONLY_SENTINELS] * (domain.sentinel is not None)


def build_recipe(
    operand: OperandSpec, variation: str, bounds: Sequence[tuple[int, int, bool]]
) -> Recipe:
    """Return the recipe of `variation`.

    `bounds` has (example extent, current extent, whether the operand has that axis itself) for
    each dimension and fixed axis, any of which an integer operand may index.
    """
    domain = operand.domain
    if operand.is_constant or variation == EXAMPLE_VALUES:
        return EXAMPLE
    if domain.kind == "choices":
        return _build_mask_recipe(domain, variation)
    if domain.kind == "integer":
        return _build_integer_recipe(domain, variation, bounds)
    if variation != ORDINARY:
        return replace(_RECIPES[variation], structure=domain.structure)
    low, high = domain.minimum, domain.maximum
    if domain.structure.endswith("probabilities"):
        recipe = Recipe()
    elif low == high:
        # A constant example, such as weights of 1, would hide a kernel that ignores the operand.
        recipe = Recipe("uniform", low, low / 2) if low else Recipe(scale=0.5)
    elif low >= 0 or high <= 0 or high - low < 4 * domain.deviation < domain.sample_count / 16:
        recipe = Recipe("uniform", _round_to_3_digits(high - low), _round_to_3_digits(low))
    else:
        is_centered = abs(domain.mean) < domain.deviation / 2
        recipe = Recipe(
            "normal",
            _round_to_3_digits(domain.deviation),
            _round_to_3_digits(domain.mean * (not is_centered)),
        )
    mask = "random" if domain.sentinel is not None else ""
    return replace(recipe, structure=domain.structure, mask=mask)


def _round_to_3_digits(value: float) -> float:
    return float(f"{value:.3g}") + 0.0


def _build_mask_recipe(domain: Domain, variation: str) -> Recipe:
    choices = tuple(map(repr, domain.choices))
    if variation in _MASK_VARIATIONS:
        mask = _MASK_VARIATIONS[variation]
        return Recipe("choices", 1.0, choices=choices, mask=mask, mask_value=choices[1])
    return Recipe("choices", {HIGHEST: 1.0, LOWEST: 0.0}.get(variation, 0.7), choices=choices)


def _build_integer_recipe(
    domain: Domain, variation: str, bounds: Sequence[tuple[int, int, bool]]
) -> Recipe:
    low, high = _compute_integer_range(domain, bounds)
    if domain.structure != "boundaries":
        low = {HIGHEST: high, _DUPLICATES: max(low, high - 2)}.get(variation, low)
        high = low if variation == LOWEST else high
    recipe = Recipe("integers", float(high - low + 1), float(low), domain.structure)
    if domain.sentinel is None or variation == _NO_SENTINEL:
        return recipe
    fraction = 1.0 if variation == _ONLY_SENTINELS else 0.25
    return replace(recipe, mask="random", mask_value=repr(domain.sentinel), mask_fraction=fraction)


def _compute_integer_range(
    domain: Domain, bounds: Sequence[tuple[int, int, bool]]
) -> tuple[int, int]:
    """Return the lowest and highest value that is valid for each axis that the operand may index.

    Values that equal an extent in the example are lengths, and may equal the current extent.
    """
    low, high = int(domain.minimum), int(domain.maximum)
    candidates = [
        (example, current)
        for example, current, is_own in bounds
        if example >= high and (not is_own or example < 2 * high or domain.structure == "unique")
    ]
    if low < 0:
        return low, high
    if not candidates:
        # It may count the elements of two flattened axes, as a length does those of its pages.
        products = [(a[0] * b[0], a[1] * b[1]) for a, b in combinations(bounds, 2)]
        products = [pair for pair in products if high <= pair[0] < 2 * high]
        high = min(
            [high, *(current for example, current in products if example == min(products)[0])]
        )
        return min(low, high), high
    nearest = min(example for example, _ in candidates)
    limits = [
        current - (example > high) for example, current in candidates if example <= 2 * nearest
    ]
    # The probability that uniform indices along the nearest axis would all be at most `high`.
    spans_axis = ((high + 1) / (nearest + 1)) ** domain.sample_count > 0.01
    high = max(min(limits) if spans_axis else min(high, *limits), 0)
    return (0 if spans_axis else min(low, high)), high
