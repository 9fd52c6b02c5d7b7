"""Findings about threads and tasks that wait."""
