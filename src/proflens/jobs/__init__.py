"""How the processes of one recording find each other, and where they keep their logs.

This runs before the program does, so it imports only `base` and what the interpreter has loaded already.
"""
