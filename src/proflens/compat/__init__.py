"""The Python APIs of other tools, on top of proflens."""
