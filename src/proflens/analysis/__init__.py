"""Pure functions of the tables."""
