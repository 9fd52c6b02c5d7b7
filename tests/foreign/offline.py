"""Usage: unshare --user --map-root-user --net python offline.py COMMAND...

Brings up the loopback interface of the new network namespace, and becomes the command.
"""

import fcntl
import os
import signal
import socket
import struct
import sys

SIOCSIFFLAGS, IFF_UP = 0x8914, 1

if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job ignores it, and tests send it
    os.execv(sys.argv[1], sys.argv[1:])
