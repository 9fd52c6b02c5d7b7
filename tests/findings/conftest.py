from garbage import earlier_garbage_frozen  # noqa: F401
