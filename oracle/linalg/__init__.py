"""Linear algebra at high precision, with normwise error bounds."""
