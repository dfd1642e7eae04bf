"""Strategies for particular ops. Each module is named after its counterpart in `oracle/ops/`.

`generation/registry.py` imports every module of this package, which registers its strategies.
"""
