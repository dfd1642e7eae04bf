"""Expected results for long, dense inputs, where a worst-case error bound is vacuous.

An op is written as a small program, and `oracle.programs` derives its statistical bound.
"""
