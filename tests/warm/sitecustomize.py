"""Hands a rule's script to server.py, and ends as that does."""

import os
import sys

if len(sys.orig_argv) > 1 and "/scripts/run_" in sys.orig_argv[1] and "WARM_SERVER" in os.environ:
    import json
    import signal
    import socket

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    (server := socket.socket(socket.AF_UNIX)).connect(os.environ["WARM_SERVER"])
    socket.send_fds(server, [b"."], [0, 1, 2])
    job = os.path.realpath("."), dict(os.environ), sys.orig_argv[1:], sys.path
    server.sendall(json.dumps(job).encode() + b"\n")
    os._exit((server.recv(1) or b"\1")[0])
