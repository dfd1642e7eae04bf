"""The oracle as a backend, which must pass every check."""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import ml_dtypes  # noqa: F401  (loaded once here, and not again by each child)
import numpy as np

from opconform.backends.adapter import Declaration
from opconform.backends.adapters.array_api import ModuleAdapter
from opconform.backends.repro_templates import make_library_templates
from opconform.oracle.api import get_nominal_outputs
from opconform.oracle.dialects import DIALECTS
from opconform.oracle.dtypes import ALL, FLOAT8, DType, DTypes, as_dtype
from opconform.oracle.errors import Invalid
from opconform.oracle.evaluation.binding import bind_arguments
from opconform.oracle.evaluation.call import Gradient, Out
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.modes import Mode
from opconform.oracle.registry import Aliasing
from opconform.oracle.tensors.array import Array
from opconform.oracle.traits import Traits


class OracleAdapter(ModuleAdapter):
    """Evaluates calls with the oracle. Arrays and views are NumPy's."""

    def __init__(self, dialect: str) -> None:
        super().__init__(np, dialect)
        signatures = [
            replace(signature, uses_oracle_names=True) for signature in DIALECTS[dialect].values()
        ]
        self.signatures = {signature.inplace: signature for signature in signatures}
        self.signatures |= {signature.function: signature for signature in signatures}

    def declare(self) -> Declaration:
        templates = make_library_templates(
            f"from {__name__} import OracleAdapter", f"OracleAdapter({self.dialect!r})"
        )
        traits = Traits(max_rank=64)
        return Declaration(
            version("opconform"),
            "cpu",
            self.dialect,
            ALL + FLOAT8,
            traits,
            templates,
            gradients=True,
            modes=tuple(Mode),
            plain_names=True,
            dense_inputs=False,
        )

    def dtypes(self, function: str) -> DTypes:
        return ALL + FLOAT8 if function in self.signatures else ()

    def dtype(self, dtype: DType) -> Any:
        return dtype.numpy

    def call(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        signature = self.signatures[function]
        call = bind_arguments(
            signature, args, {key: v for key, v in kwargs.items() if key != "out"}
        )
        out = kwargs.get("out")
        if function == signature.inplace or (out is not None and out is args[0]):
            call, out = replace(call, inplace=True), args[0]
        expectation = compute_expectation(signature, call, Traits())
        if expectation.query_result:
            return expectation.query_result[0]
        results = get_nominal_outputs(expectation)
        if expectation.aliasing is Aliasing.MUST:
            return np.reshape(args[0], results[0].shape, copy=False)
        out = args[0] if signature.op.mutates_operand else out
        if out is None:
            arrays = tuple(result.numpy() for result in results)
            return (
                namedtuple("Outputs", fields)(*arrays) if (fields := expectation.fields) else arrays
            )
        destinations = out if isinstance(out, tuple) else (out,)
        for index, (destination, result) in enumerate(zip(destinations, results, strict=True)):
            if (dtype := as_dtype(destination.dtype)) is not result.dtype:
                result = get_nominal_outputs(
                    compute_expectation(signature, replace(call, out=Out(dtype, index)), Traits())
                )[index]
            if destination.shape == (0,) != result.shape and signature.dialect.resizes_out:
                destination.resize(result.shape, refcheck=False)
            if destination.shape != result.shape:
                raise Invalid(f"out has shape {destination.shape}, expected {result.shape}")
            destination[...] = result.numpy()
        return destinations

    def vjp(
        self,
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Any],
        cotangents: Sequence[Any],
    ) -> Sequence[Any]:
        return self.differentiate(Mode.REVERSE, function, args, kwargs, inputs, [cotangents])

    def differentiate(
        self,
        mode: Mode,
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: Sequence[Any],
        seeds: Sequence[Sequence[Any]],
    ) -> Sequence[Any]:
        mode = Mode(mode)  # a repro script passes its name
        signature = self.signatures[function.rpartition(":")[2]]
        names_by_id: dict[int, str] = {}
        for name, operand in [*zip(signature.op.positional, args, strict=False), *kwargs.items()]:
            items = enumerate(operand) if isinstance(operand, tuple) else ()
            names_by_id |= {id(operand): name} | {
                id(array): f"{name}[{index}]" for index, array in items
            }
        gradient = Gradient(
            tuple(names_by_id[id(x)] for x in inputs),
            given=tuple(Array.from_numpy(seed) for arrays in seeds for seed in arrays),
            mode=mode,
            varies_seeds=len(seeds[-1]) > len(inputs),
        )
        call = replace(bind_arguments(signature, args, kwargs), gradient=gradient)
        return [
            array.numpy()
            for array in get_nominal_outputs(compute_expectation(signature, call, Traits()))
        ]
