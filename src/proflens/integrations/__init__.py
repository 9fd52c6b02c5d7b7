"""Ways into proflens from other tools."""
