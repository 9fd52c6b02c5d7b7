"""Sources of data that need Python: one file each."""
