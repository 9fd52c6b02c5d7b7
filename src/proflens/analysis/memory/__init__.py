"""Peaks, growth and savings."""
