"""All that runs inside the profiled process. It imports no third-party package at start."""
