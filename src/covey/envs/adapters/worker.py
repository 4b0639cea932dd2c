"""The program of a worker process. It serves groups of environments until its parent goes."""

import faulthandler
import fcntl
import mmap
import os
import pickle
import signal
import socket
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from covey.core.errors import CoveyError, TaskError
from covey.envs.adapters.group import Group
from covey.envs.adapters.guard import Guard


def _die_with(parent: int, lifeline: int) -> None:
    """End this process group, with whatever the environments started, when the parent ends."""
    if hasattr(fcntl, "F_SETSIG"):
        # The kernel signals when the pipe's other end closes, even if C code holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _receive_file(connection: Connection) -> int:
    with socket.socket(fileno=os.dup(connection.fileno())) as channel:
        channel.setblocking(True)
        return socket.recv_fds(channel, 1, 1)[1][0]


def _open(memory: int, name: str, pickled_recipe: bytes, indices: range, render: bool) -> Any:
    """The new group, or the error to give when it is first used."""
    try:
        with Guard(None, lambda: f"{name} cannot be loaded in a worker (try env_workers=0)"):
            recipe = pickle.loads(pickled_recipe)
            rows = np.frombuffer(mmap.mmap(memory, 0), recipe.row_type())
            return Group(recipe, rows, indices, render)
    except TaskError as error:
        return error
    finally:
        os.close(memory)


def attach(parent: int, channel: int, lifeline: int, crash_log: int) -> Connection:
    """Tie this process to the `Worker` that started it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _die_with(parent, lifeline)
    faulthandler.enable(crash_log, all_threads=False)
    faulthandler.register(signal.SIGUSR1, crash_log, all_threads=False)
    os.set_inheritable(channel, False)
    return Connection(channel)


def main(*handles: int) -> None:
    connection = attach(*handles)
    groups: dict[int, Any] = {}
    while True:
        try:
            pool, command, arguments = pickle.loads(connection.recv_bytes())
        except EOFError, ConnectionError:
            return
        if command == "open":
            groups[pool] = _open(_receive_file(connection), *arguments)
            continue
        reply = group = groups.pop(pool) if command == "close" else groups[pool]
        if isinstance(group, Group):
            try:
                reply = getattr(group, command)(*arguments)
            except CoveyError as error:
                reply = error
        connection.send_bytes(pickle.dumps(reply))
