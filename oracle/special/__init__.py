"""The special functions on scalars, each with its error bound and its derivatives.

A function that MPFR lacks is a series or a continued fraction in MPFR numbers, chosen by region so
that its cost is bounded for every float64 operand. Each follows the context's precision.
"""
