"""Writing the logs of processes that have set themselves a file size limit.

native/log/log_relay.cpp sends a log's name, the log, and the name again.
"""

import os
import socket
from contextlib import suppress

from proflens.jobs import directory

_PATIENCE = 5.0  # seconds, for a sender that was stopped


class LogRelay:
    """Listens in the job's temporary folder, which only the job's processes can find."""

    def __init__(self, folder: str | None) -> None:
        self._folder, self._socket = folder or "", socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            opened = os.open(self._folder, os.O_PATH)
            try:
                self._socket.bind(
                    f"/proc/self/fd/{opened}/relay"
                )  # an address has room for only a short path
            finally:
                os.close(opened)
            os.chmod(os.path.join(self._folder, "relay"), 0o666)  # the program may become another user
            self._socket.listen()

    def serve(self) -> None:
        """Until `close`."""
        with suppress(OSError):
            while True:
                with self._socket.accept()[0] as sender, suppress(OSError):
                    self._take_log(sender)

    def _take_log(self, sender: socket.socket) -> None:
        sender.settimeout(_PATIENCE)
        with sender.makefile("rb") as stream:
            given, _, rest = stream.read().partition(b"\0")
        name, log = os.fsdecode(given), rest.removesuffix(given + b"\0")
        is_whole = len(log) < len(rest) and "/" not in name and name.endswith(directory.LOG_SUFFIX)
        if is_whole and directory.write_file(self._folder, name, log):
            sender.send(b"\0")

    def close(self) -> None:
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # ends `accept`
