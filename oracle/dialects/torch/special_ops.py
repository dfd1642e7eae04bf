"""The functions of `torch.special`."""

from opconform.oracle.dialects.rule import Destination, Rule
from opconform.oracle.dtypes import BOOL, REAL

_SPECIAL = Rule(accepts=REAL + BOOL, out=Destination.CAST)
# These kernels raise NotImplementedError for half precision.
_WITHOUT_HALF = _SPECIAL.but(accepts=tuple(dtype for dtype in REAL + BOOL if not dtype.is_half))
_WITH_METHOD = _SPECIAL.but(inplace=".{}_")
# derivatives.yaml marks the derivative for the first operand of these and of zeta not_implemented.
_INCOMPLETE_GAMMA = _WITH_METHOD.but(accepts=None, scalars=(), constant_operands=("x1",))

_BESSEL_FUNCTIONS = {
    **{name: f"bessel_{name}" for name in ("j0", "j1", "y0", "y1")},
    **{name: f"modified_bessel_{name}" for name in ("k0", "k1")},
    **{f"{name}e": f"scaled_modified_bessel_{name}" for name in ("k0", "k1")},
}
"""derivatives.yaml declares these non-differentiable."""
_SAME_NAME = "polygamma ndtr xlog1py entr i0e i1 i1e"

RULES = {
    **{name: _SPECIAL.but(function=f"special.{name}") for name in _SAME_NAME.split()},
    **dict.fromkeys(("digamma", "erfinv", "logit", "xlogy", "sinc", "i0"), _WITH_METHOD),
    **{
        name: _WITHOUT_HALF.but(function=f"special.{name}")
        for name in ("erfcx", "ndtri", "log_ndtr")
    },
    "zeta": _WITHOUT_HALF.but(function="special.zeta", constant_operands=("x1",)),
    "gammainc": _INCOMPLETE_GAMMA.but(function="igamma"),
    "gammaincc": _INCOMPLETE_GAMMA.but(function="igammac"),
    **{
        name: _WITHOUT_HALF.but(function=f"special.{function}", differentiable=False)
        for name, function in _BESSEL_FUNCTIONS.items()
    },
}
