import pytest

from opconform.backends.adapters.array_api import NUMPY_ADAPTER
from opconform.backends.programs.execution import ProgramExecutor
from opconform.backends.programs.protocol import (
    CallInputs,
    Function,
    Instruction,
    Name,
    ProgramRequest,
)


@pytest.mark.parametrize(
    ("operand", "status"), [(Name("missing"), "setup-failed"), ("a", "raised")]
)
def test_defect_of_the_generated_source_is_told_from_an_exception_of_the_library(operand, status):
    body = Function([], [Instruction("negative", (operand,), {}, [Name("y")], False)], [])
    request = ProgramRequest(Function([], [], []), body, [CallInputs((), ())], ())
    assert ProgramExecutor(NUMPY_ADAPTER, uses_source=True).execute(request, None).status == status


@pytest.mark.slow
def test_prelude_for_cuda_runs(assert_script_passes):
    assert_script_passes(
        """
import torch
from opconform.backends.adapters.torch.adapter import TorchAdapter
adapter = TorchAdapter("torch")
adapter.device, adapter._supports_dtype = torch.device("cuda"), lambda dtype: True
exec(adapter.declare().phrases.imports, {})
assert not torch.backends.cudnn.allow_tf32
"""
    )
