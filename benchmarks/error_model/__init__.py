"""Measurements of the statistical error model behind `assert_close`."""
