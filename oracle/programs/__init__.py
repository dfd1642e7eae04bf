"""Programs: traced references, their float64 evaluation and their statistical error model."""
