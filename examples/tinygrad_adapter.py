"""An adapter for tinygrad, whose ops are methods of its tensors.

pip install tinygrad        (it needs clang, or else DEV=PYTHON)
opconform run --backend examples/tinygrad_adapter.py --profile quick
"""

from functools import partial

import tinygrad
from tinygrad import Tensor, dtypes

from opconform.backends import Library, Traits
from opconform.oracle.dtypes import float32, int32

SAME_NAME_OPS = (
    "abs asin asinh atan ceil cos exp floor isnan log maximum pow sign sin sqrt tanh matmul tril"
)
REDUCTIONS = ["sum", "prod", "mean", "max", "min", "argmax", "var"]
DTYPES = ["float32", "int32", "bool"]


class adapter(Library):
    module = tinygrad
    only_dtypes = DTYPES
    only_ops = [
        *SAME_NAME_OPS.split(),
        *REDUCTIONS,
        "permute_dims",
        "operator.__add__",
        "operator.__mul__",
    ]
    names = {
        **{name: getattr(dtypes, name) for name in DTYPES},
        **{
            name: f"Tensor.{name}"
            for name in (*SAME_NAME_OPS.split(), *REDUCTIONS, "reshape", "flip")
        },
        "var": partial(Tensor.var, correction=0),
        "permute_dims": "Tensor.permute",
        "broadcast_to": "Tensor.expand",
    }
    keywords = {name: {"keepdims": "keepdim"} for name in REDUCTIONS} | {"tril": {"k": "diagonal"}}
    traits = Traits(default_integer=int32, default_index=int32, default_floating=float32)
    compile_seconds = 0.1

    def from_numpy(self, vector, dtype):
        return Tensor(vector)

    def to_numpy(self, array):
        return array.numpy()
