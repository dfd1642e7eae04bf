"""The mathematics: one textbook formula per op. Importing a module registers its ops."""

from importlib import import_module

from opconform.oracle.registry import FORMULAS

# In the order in which reports list them.
for _module in (
    "elementwise",
    "special",
    "division",
    "integers",
    "predicates",
    "bitwise",
    "sums",
    "extremes",
    "norms",
    "order",
    "scans",
    "creation",
    "ranges",
    "manipulation",
    "joining",
    "indexing",
    "sorting",
    "sets",
    "products",
    "systems",
    "decompositions",
    "fourier",
    "operators",
    "queries",
    "histograms",
    "slicing",
    "scatter",
    "layers",
    "activations",
    "linear",
    "scaled_products",
    "convolution",
    "pooling",
    "normalization",
    "attention",
    "embedding",
    "resampling",
    "losses",
    "random",
    "foreach",
):
    import_module(f"{__name__}.{_module}")

OPS = {name: op for name, op in FORMULAS.items() if op.dialects}
