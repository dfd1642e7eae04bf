"""The operands and element comparison that a finding records."""

from numpy.lib.stride_tricks import as_strided

NEGATIVE_FLOAT32 = {"ops": ("negative",), "dtypes": ("float32",)}


def test_finding_records_operand_layout_and_mismatched_elements(write_backend, run_suite):
    source = """
    def negative(x):
        result = np.array(-x)
        if x.size > 2 and builtins.min(x.strides) < 0:
            result.flat[1] += 5
        return result
    """
    (finding,) = run_suite(
        write_backend(source), scenarios=("noncontiguous",), **NEGATIVE_FLOAT32
    ).findings
    (operand,) = finding.operands
    namespace = {}
    exec(finding.repro.partition("\ngot =")[0].replace("patched_numpy", "numpy"), namespace)
    assert (operand.storage, operand.shape) == (
        namespace["x_storage"].size,
        list(namespace["x"].shape),
    )
    strides = [4 * stride for stride in operand.strides]
    view = as_strided(namespace["x_storage"][operand.offset :], operand.shape, strides)
    assert view.__array_interface__ == namespace["x"].__array_interface__
    assert list(map(float, operand.values)) == namespace["x"].reshape(-1).tolist()
    elements = finding.comparison.elements
    assert [element.wrong for element in elements] == [index == 1 for index in range(len(elements))]
    assert float(elements[1].actual) == 5 - float(operand.values[1])
    assert "reversed" in finding.extent.features
    assert int(finding.extent.mask, 16).bit_count() == finding.failures
