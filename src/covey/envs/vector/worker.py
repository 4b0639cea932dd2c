"""The program of a worker process. It steps its share of each pool until its parent goes."""

import mmap
import os
import pickle
from typing import Any

import numpy as np

from covey.core.errors import CoveyError, TaskError
from covey.core.processes import attach, receive_file
from covey.envs.guard import Guard
from covey.envs.vector.local import LocalEnvs


def _open(memory: int, name: str, pickled_config: bytes, indices: range, render: bool) -> Any:
    """The pool's share, or the error to give when it is first used."""
    try:
        with Guard(None, lambda: f"{name} cannot be loaded in a worker (try env_workers=0)"):
            config = pickle.loads(pickled_config)
            buffer = np.frombuffer(mmap.mmap(memory, 0), config.buffer_dtype())
            return LocalEnvs(config, buffer, indices, render)
    except TaskError as error:
        return error
    finally:
        os.close(memory)


def main(*handles: int) -> None:
    connection = attach(*handles)
    shares: dict[int, Any] = {}
    while True:
        try:
            pool, command, arguments = pickle.loads(connection.recv_bytes())
        except EOFError, ConnectionError:
            return
        if command == "open":
            shares[pool] = _open(receive_file(connection), *arguments)
            continue
        reply = share = shares.pop(pool) if command == "close" else shares[pool]
        if isinstance(share, LocalEnvs):
            try:
                reply = getattr(share, command)(*arguments)
            except CoveyError as error:
                reply = error
        connection.send_bytes(pickle.dumps(reply))
