"""Confirming a failure, shrinking its case, and finding what it depends on."""
