"""Preparing the cases of a cell, running them on a backend, and counting the results."""
