"""The adapter for CuPy."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from packaging.version import Version

from opconform.backends.adapter import Declaration
from opconform.backends.adapters.array_api import ModuleAdapter
from opconform.oracle.dtypes import ALL, DType, float32
from opconform.oracle.traits import Traits


class CupyAdapter(ModuleAdapter):
    def __init__(self, dialect: str) -> None:
        super().__init__(import_module("cupy"), dialect)
        self.device = self.xp.empty(1).device  # raises if there is no GPU
        # By default CuPy returns invalid results where cuSOLVER reports an error.
        import_module("cupyx").seterr(linalg="raise")

    def declare(self) -> Declaration:
        declaration = super().declare()
        steps = {**declaration.phrases.steps, "permute_dims": "{array}.transpose({argument})"}
        supports_ml_dtypes = Version(declaration.version).major >= 14
        imports = f'{declaration.phrases.imports}\nimport cupyx\n\ncupyx.seterr(linalg="raise")'
        return replace(
            declaration,
            device=f"cuda:{self.device.id}",
            dtypes=tuple(dtype for dtype in ALL if supports_ml_dtypes or not dtype.is_extension),
            # Kernels are compiled with -ftz=true, which affects single precision only.
            traits=Traits(flushes_subnormals=(float32,)),
            phrases=replace(
                declaration.phrases,
                imports=imports,
                elements="array.get().reshape(-1).tolist()",
                steps=steps,
            ),
            # A kernel is compiled for each op and dtype, though not for each shape.
            compile_seconds=0.005,
            longest_compile=60,
            slow_start=True,
        )

    def dtype(self, dtype: DType) -> Any:
        return dtype.numpy

    def to_numpy(self, array: Any) -> NDArray[Any]:
        if not isinstance(array, self.xp.ndarray) or array.device != self.device:
            raise RuntimeError(
                f"the result is a {type(array).__name__} that is not on {self.device}"
            )
        return np.asarray(array.get())

    def strides(self, array: Any) -> Sequence[int]:
        return [stride // array.itemsize for stride in array.strides]

    def view(self, array: Any, step: str, argument: Any) -> Any:
        if step == "permute_dims":
            return array.transpose(argument)
        return array.copy() if step == "copy" else super().view(array, step, argument)
