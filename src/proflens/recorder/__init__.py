"""All that runs inside the profiled process.

It starts before the program does, so it imports only what the interpreter has loaded already: any other
module would hide the program's own file of that name, and its own import time. It also keeps clear of what
programs replace with mocks: clocks come from the extension, and `posix` and `_thread` stand for `os` and
`threading`.
"""
