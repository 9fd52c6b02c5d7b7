"""Recording processes from outside, which know nothing of proflens and are never stopped or signalled."""
