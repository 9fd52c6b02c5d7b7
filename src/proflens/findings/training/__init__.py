"""Findings about a training loop."""
