"""Lines, calls and ranks."""
