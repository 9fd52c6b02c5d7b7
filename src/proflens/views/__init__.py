"""Sorted, pruned and labelled rows, computed once for every reporter."""
