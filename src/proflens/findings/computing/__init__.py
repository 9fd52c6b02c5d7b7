"""Findings about work that need not be done."""
