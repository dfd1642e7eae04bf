"""The held-out batch, whose families do not occur in batch 1."""
