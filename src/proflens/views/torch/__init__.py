"""Modules, steps and operators."""
