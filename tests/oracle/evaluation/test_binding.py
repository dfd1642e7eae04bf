from typing import Annotated

import numpy as np
import pytest

from opconform.oracle import Unspecified, reference
from opconform.oracle.dtypes import FLOATING
from opconform.oracle.evaluation.call import ArrayPath, Call
from opconform.oracle.families.declaration import REDUCTION
from opconform.oracle.registry import COUPLED, ArgumentKind, Op
from opconform.oracle.tensors.array import Array


def test_argument_kinds_come_from_annotations_and_from_the_family():
    def formula(xs, *, window: Annotated[int, COUPLED, ArgumentKind.SIZE], bins=1): ...

    op = Op("example", REDUCTION, formula, FLOATING)
    assert op.find_arguments(ArgumentKind.SIZE) == ("window",)
    assert op.find_arguments(ArgumentKind.AXIS) == ("axis",)
    assert op.has_kind("x", ArgumentKind.ARRAY)
    assert not op.has_kind("bins", ArgumentKind.SIZE)


def test_array_paths_have_the_names_that_map_arrays_passes():
    array = Array.from_numpy([1.0])
    call = Call("example", {"x": array, "n": 2, "items": (None, array, (3, array))})
    paths = call.get_array_paths()
    assert paths == {
        "x": ArrayPath("x"),
        "items[1]": ArrayPath("items", (1,)),
        "items[2][1]": ArrayPath("items", (2, 1)),
    }
    names = call.map_arrays(lambda name, _: name).args
    assert names == {"x": "x", "n": 2, "items": (None, "items[1]", (3, "items[2][1]"))}
    assert dict(call.iter_arrays(["items"])) == {"items[1]": array}


def test_only_a_list_argument_is_converted_item_by_item():
    assert reference("index", [10, 20, 30], [[2, 0]]).tolist() == [30, 10]
    assert reference("index_put", [10, 20, 30], [[2, 0]], [1, 2]).tolist() == [2, 20, 1]


def test_a_list_of_bin_edges_is_one_array_per_dimension():
    assert reference("histogram", [0.5, 2.5, 2.6], bins=[0, 1, 3])[0].tolist() == [1, 2]
    points = [[0.5, 0.5], [2.5, 0.5]]
    assert reference("histogramdd", points, bins=[[0, 1, 3], 1])[0].tolist() == [[1], [1]]


def test_a_factor_outside_the_integer_dtype_is_named_with_its_value():
    x = np.ones(2, np.int8)
    with pytest.raises(Unspecified, match=r"alpha=300 .* int8 \(-128 to 127\)"):
        reference("add", x, x, alpha=300, dialect="torch")
