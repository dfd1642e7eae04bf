"""Loads the plugin, so that `pytest --backend B` works in a checkout."""

# If pytest imported it, a broken dependency would end in exit status 1, which means findings.
from opconform.conformance import plugin

pytest_plugins = [plugin.__name__]
