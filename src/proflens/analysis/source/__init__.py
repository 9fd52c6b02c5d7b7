"""What the syntax tree of a source file says."""
