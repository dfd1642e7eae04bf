"""Makes Inductor compile a batch of independent programs into few C++ files.

Inductor ends a C++ file at each call of a library kernel, and each file costs over a second. So the
programs are interleaved such that their library calls are adjacent. This is the last scheduling
pass, and it keeps the order within each program.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch


def _find_components(nodes: Sequence[Any]) -> list[int]:
    """Return a label for each scheduler node. Nodes with different labels share no buffer."""
    components: list[tuple[set[str], list[int]]] = []
    for index, node in enumerate(nodes):
        dependencies = (*node.read_writes.reads_and_writes(), *node.unmet_dependencies)
        names = {*node.get_buffer_names(), *(dependency.name for dependency in dependencies)}
        connected = [item for item in components if not names.isdisjoint(item[0])]
        components = [item for item in components if names.isdisjoint(item[0])]
        members = [index, *(member for _, indices in connected for member in indices)]
        components.append((names.union(*(item[0] for item in connected)), members))
    labels = {index: label for label, (_, indices) in enumerate(components) for index in indices}
    return [labels[index] for index in range(len(nodes))]


def group_library_calls(nodes: Sequence[Any]) -> list[Any]:
    """Sort `nodes` by phase. Even phases have generated kernels, and odd ones library calls."""
    phases, last_phases = [], dict[int, int]()
    for node, label in zip(nodes, _find_components(nodes), strict=True):
        phase = last_phases.get(label, 0)
        last_phases[label] = phase + (phase % 2 != node.is_extern())
        phases.append(last_phases[label])
    return [nodes[index] for index in sorted(range(len(nodes)), key=phases.__getitem__)]


def compile_batch(function: Callable[..., Any]) -> Callable[..., Any]:
    options: dict[str, Any] = {
        "reorder_for_compute_comm_overlap": True,
        "reorder_for_compute_comm_overlap_passes": [group_library_calls],
    }
    return torch.compile(function, options=options)
