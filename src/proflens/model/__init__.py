"""The tables of a profile, their units and merge rules, and the builder that fills them."""
