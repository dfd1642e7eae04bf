import numpy as np


def is_subnormal(x):
    return (x != 0) & (abs(x) < np.finfo(x.dtype).tiny)


@np.errstate(all="ignore")
def test_special_values_are_tried_alone_and_in_long_vectors(sample_cell):
    calls = sample_cell("exp", "array-api", "special", count=1000)
    operands = [cases[0].call.args["x"].flat for cases in calls]
    for is_special in (np.isnan, np.isinf, is_subnormal):
        sizes = [x.size for x in operands if is_special(x).any()]
        assert min(sizes) == 1
        assert max(sizes) > 1000


def test_a_scalar_equals_an_element_that_no_float_represents(sample_cell):
    calls = [cases[0].call for cases in sample_cell("equal", "array-api", "special", count=400)]
    operands = [(call.args["x1"], call.args["x2"]) for call in calls]
    ties = [x2 for x1, x2 in operands if type(x2) is int and x2 in x1.flat.tolist()]
    assert any(float(value) != value for value in ties)
