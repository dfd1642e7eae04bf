"""These tests run the kernel in the test's own process, which saves a start-up for each."""

import warnings
from collections import Counter

import numpy as np
import pytest

from opconform.backends import catalog
from opconform.backends.adapters.user_kernel import wrap_adapter_with_kernel
from opconform.backends.worker.capabilities import probe_capabilities
from opconform.backends.worker.execution import execute_request
from opconform.conformance.kernel_check import run


class InProcessBackend:
    def __init__(self, settings, kernel):
        name, dialect = settings.backend, settings.dialect
        self.name, self.restart_counts = name, Counter()
        self.adapter = wrap_adapter_with_kernel(catalog.load(name, dialect)(), kernel)

    def query_capabilities(self, functions):
        return probe_capabilities(self.adapter, list(functions), False)

    def stream_responses(self, requests, seconds, meanwhile=None):
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            responses = [execute_request(self.adapter, request) for request in requests]
        if meanwhile:
            meanwhile()
        return responses

    def run(self, requests, seconds):
        return self.stream_responses(requests, seconds)

    def prefork_child(self):
        """There is no process to replace or to end."""

    close = prefork_child


@pytest.fixture(autouse=True)
def _run_kernels_in_process(monkeypatch):
    monkeypatch.setattr(run, "start_backend", InProcessBackend)
