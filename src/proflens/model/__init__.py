"""The tables of a profile, their units, and the builder that fills them."""
