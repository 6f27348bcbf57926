"""Runs rules' scripts in forks of a process that has already imported the large libraries.

Those imports are most of a test job's time. querybench itself is imported afresh in each fork,
and a fork is killed when the job that asked for it is.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch


def fork():
    with warnings.catch_warnings(action="ignore"):
        return os.fork()


def kill_at_end_of(stream, process):
    with suppress(OSError):
        stream.read(1)
    os.kill(process, signal.SIGKILL)


def next_job(listener):
    """Returns only in a fork."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if not (watcher := fork()):
        kill_at_end_of(sys.stdin, os.getppid())
        os._exit(watcher)
    while True:
        client, _ = listener.accept()
        if not fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return client
        client.close()


def supervise(client):
    """Returns only in a further fork, which is set up as the job's own process would be."""
    streams, request = socket.recv_fds(client, 1, 3)[1], client.makefile("rb")
    folder, environment, sys.argv, path = json.loads(request.readline())
    if worker := fork():
        threading.Thread(target=kill_at_end_of, args=(request, worker), daemon=True).start()
        status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        with suppress(OSError):
            client.sendall(bytes([status % 256]))
        os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = [str(Path(sys.argv[0]).parent), *path]
    torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))
    torch.seed()
    np.random.seed()


if __name__ == "__main__":
    gc.freeze()
    supervise(next_job(socket.socket(fileno=int(sys.argv[1]))))
    runpy.run_path(sys.argv[0], run_name="__main__")
