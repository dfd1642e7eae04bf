"""An adapter for MLX.

pip install 'mlx[cpu]'
opconform run --backend examples/mlx_adapter.py --profile quick
"""

import mlx.core as mx
import numpy as np

from opconform.backends import Library


class adapter(Library):
    module = mx
    names = {"bool": "bool_"}
    strided = True  # its arrays share memory, although a write is never visible in another view

    def from_numpy(self, vector, dtype):
        return mx.array(vector, dtype=self.dtype(dtype))

    def to_numpy(self, array):
        mx.eval(array)  # an error inside NumPy's conversion would end the process
        return np.array(array, copy=False)
