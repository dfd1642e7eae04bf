import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.oracle.tensors.array import Array
from opconform.strategies import layouts, shapes, values
from opconform.strategies.inputs.memory_layouts import compute_placement

SMALL_SHAPES = (
    st.sampled_from(["basic", "empty", "size1"])
    .flatmap(shapes)
    .filter(lambda shape: len(shape) < 9)
)


def apply_view_step(array, name, argument):
    return array[argument] if name == "getitem" else getattr(np, name)(array, argument)


@settings(max_examples=300)
@given(SMALL_SHAPES, st.data())
def test_the_view_steps_of_a_layout_restore_the_array(shape, data):
    layout, expected = data.draw(layouts(shape)), data.draw(values("int32", shape))
    actual = storage = layout.build_storage(Array.from_numpy(expected))
    for name, argument in compute_placement(layout, shape).steps:
        actual = apply_view_step(actual, name, argument)
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(layout.view(expected), expected, strict=True)
    assert np.shares_memory(actual, storage) or not expected.size
