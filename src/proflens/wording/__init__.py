"""Numbers, places and endings in words, for findings and views."""
