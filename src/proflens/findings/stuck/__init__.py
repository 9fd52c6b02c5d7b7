"""Jobs that have stopped making progress."""
