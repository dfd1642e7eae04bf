"""The enumerated calls of the ops on one matrix."""

from itertools import product
from math import inf, nan
from random import Random

import numpy as np

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.tensors.array import Array
from opconform.strategies.enumerated.enumeration import Enumeration
from opconform.strategies.scenarios import Scenario


def enumerate_matrix_calls(signature: Signature, scenario: Scenario, random: Random) -> Enumeration:
    """Return calls on matrices that are not finite, on which an iteration may never end.

    A hang costs seconds and ends the calls of its dtype, so the infinity is last, and in one dtype.
    """
    takes_one_matrix = signature.op.operands[0] == "x" and signature.required <= {"x"}
    if not (takes_one_matrix and scenario is Scenario.SPECIAL):
        return Enumeration()
    dtypes = [dtype for dtype in signature.accepts if dtype.is_floating]
    return Enumeration(
        expensive=[
            {"x": Array.from_numpy(np.array([[value, 1, 2], [1, 3, 1], [2, 1, 5]], dtype.numpy))}
            for value, dtype in (*product([nan], dtypes), *product([inf], dtypes[:1]))
        ]
    )
