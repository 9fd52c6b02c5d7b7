from browsing import show, tab  # noqa: F401
