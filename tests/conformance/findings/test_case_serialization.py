"""The JSON encoding of a case."""

import json

from hypothesis import given
from hypothesis import strategies as st

from opconform.conformance.findings.case_serialization import decode_case, encode_case
from opconform.oracle.ops import OPS
from opconform.strategies import cases

CASES = st.tuples(st.sampled_from(list(OPS)), st.sampled_from(["size1", "special"])).flatmap(
    lambda arguments: cases(*arguments)
)


@given(CASES | cases("add", "out") | cases("foreach_lerp", "gradient"))
def test_case_round_trips_through_json(case):
    decoded = decode_case(json.loads(json.dumps(encode_case(case), allow_nan=False)))
    assert repr(decoded) == repr(case)
    pairs = zip(decoded.call.iter_arrays(), case.call.iter_arrays(), strict=True)
    assert all(a.flat.tobytes() == b.flat.tobytes() for (_, a), (_, b) in pairs)
