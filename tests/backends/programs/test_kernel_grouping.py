from types import SimpleNamespace

from opconform.backends.adapters.torch.kernel_grouping import group_library_calls


def make_node(name, operand):
    """Return a stub of a scheduler node. A name in upper case is a library call."""
    dependencies = [SimpleNamespace(name=operand)]
    return SimpleNamespace(
        name=name,
        get_buffer_names=lambda: [name],
        is_extern=name.isupper,
        unmet_dependencies=[],
        read_writes=SimpleNamespace(reads_and_writes=lambda: dependencies),
    )


def test_library_calls_become_adjacent_and_each_program_keeps_its_order():
    pairs = ["ax", "Ba", "cB", "Dy", "eD", "Fe", "gy", "hz"]
    nodes = group_library_calls([make_node(*pair) for pair in pairs])
    assert "".join(node.name for node in nodes) == "ahBDceFg"
