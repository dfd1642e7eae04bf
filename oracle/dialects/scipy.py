"""`scipy.special`, on real float32 and float64 arrays. Its functions are NumPy ufuncs."""

from dataclasses import replace

from opconform.oracle.dialects.numpy import NUMPY
from opconform.oracle.dialects.rule import Destination, Rule
from opconform.oracle.dtypes import float32, float64
from opconform.oracle.ops.special import SPECIAL_FUNCTIONS


def _make_ufunc_rule(function: str) -> Rule:
    # Whether a Python scalar promotes float32 to float64 varies by function, and is undocumented.
    return Rule(f"scipy.special.{function}", out=Destination.CAST, inplace="out", scalars=())


SCIPY = replace(
    NUMPY,
    name="scipy",
    dtypes=(float32, float64),
    rules={
        **{name: _make_ufunc_rule(name) for name in (*SPECIAL_FUNCTIONS, "erf", "erfc")},
        "lgamma": _make_ufunc_rule("gammaln"),
        "sigmoid": _make_ufunc_rule("expit"),
        "logit": _make_ufunc_rule("logit").but(without=("eps",)),
        # These two are Python functions, without `out=`.
        "polygamma": Rule(
            "scipy.special.polygamma", typing=lambda args, dtype: (dtype, (float64,))
        ),
        "sinc": Rule("scipy.special.sinc"),
    },
)
