"""Building the record of a confirmed failure for the results file."""
