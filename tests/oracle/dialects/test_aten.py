"""Every Core ATen overload is reached by the generated calls of an op."""

from collections import defaultdict

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opconform.backends.adapters.torch.adapter import TorchAdapter
from opconform.backends.worker.execution import execute_request
from opconform.conformance.execution.prepared_case import prepare_case
from opconform.oracle.dialects import DIALECTS, find_op
from opconform.oracle.dialects.torch.aten import CORE, EXCLUDED
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.traits import Traits
from opconform.strategies import Scenario, is_scenario_applicable
from opconform.strategies.generation.sampling import sample_calls


def get_core_overloads():
    overloads = defaultdict(set)
    for qualified in torch._C._dispatch_get_all_op_names():
        if qualified.startswith("aten::"):
            name, _, overload = qualified.removeprefix("aten::").partition(".")
            function = getattr(getattr(torch.ops.aten, name), overload or "default")
            if torch.Tag.core in function.tags:
                overloads[name].add(function)
    return overloads


class DispatchRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.add(function)
        if not function.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
            return function(*args, **kwargs or {})
        with self:
            return function.decompose(*args, **kwargs or {})


def find_unreached_overloads(signature, overloads):
    """Those under no valid call of an op. Empty inputs are left out, as some crash."""
    adapter, recorder = TorchAdapter("torch"), DispatchRecorder()
    short_samples = [
        (scenario, 10) for scenario in (Scenario.BASIC, Scenario.GRADIENT, Scenario.OUT)
    ]
    for scenario, count in (*short_samples, (Scenario.BASIC, 130)):
        if overloads <= recorder.seen:
            break
        for case, *_ in (
            sample_calls(signature, scenario, 0, count)
            if is_scenario_applicable(signature, scenario)
            else ()
        ):
            expectation = compute_expectation(signature, case.call, Traits())
            if not expectation.call_error and all(a.flat.size for _, a in case.call.iter_arrays()):
                with torch.inference_mode(scenario is Scenario.BASIC), recorder:
                    execute_request(adapter, prepare_case(signature, case, expectation).request)
    return overloads - recorder.seen


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore")
def test_each_core_overload_is_reached_by_the_op_of_its_name():
    overloads, signatures = get_core_overloads(), DIALECTS["torch"]
    assert overloads.keys() == {*CORE, *EXCLUDED}
    assert (len(CORE), len(EXCLUDED)) == (159, 5)
    unreached = set().union(
        *(find_unreached_overloads(signatures[op], overloads[name]) for name, op in CORE.items())
    )
    for op in (name for name in signatures if name.endswith("_scalar")):
        unreached = find_unreached_overloads(signatures[op], unreached)
    assert not unreached


def test_aten_name_resolves_to_its_op():
    assert [name for name, op in CORE.items() if find_op(name).name != op] == ["repeat"]
    assert all(find_op(f"aten::{name}").name == op for name, op in CORE.items())
