"""Findings on how a GPU is used."""
