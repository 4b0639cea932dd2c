"""Worker processes that die with their parent and leave a traceback when they crash or hang."""

import contextlib
import faulthandler
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from importlib.util import find_spec
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import cloudpickle

POLL_SECONDS = 0.25
GRACE_SECONDS = 1.0
"""How long past the limit a worker has to report a hang itself, with a better traceback."""

# A fresh interpreter that runs this, unlike multiprocessing's, never re-runs the user's script.
_PROGRAM = (
    "import sys; numbers, sys.path[:], sys.argv[1:] = sys.argv[1:5], sys.argv[5:], []; "
    "from {} import main; main(*map(int, numbers))"
)
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}


def can_start_workers() -> bool:
    """Whether this Python has all that starting, watching and stopping a worker needs."""
    needs = (socket, "send_fds"), (select, "poll"), (os, "killpg"), (signal, "SIGUSR1")
    return all(hasattr(*need) for need in needs) and find_spec("fcntl") is not None


class Worker:
    """A new interpreter that calls `main` in `module`, with the arguments for `attach`."""

    def __init__(self, module: str) -> None:
        program = _PROGRAM.format(module)
        self.connection, theirs = Pipe()
        their_lifeline, self.lifeline = Pipe(duplex=False)
        self.crash_log = tempfile.TemporaryFile()  # noqa: SIM115
        shared = [file.fileno() for file in (theirs, their_lifeline, self.crash_log)]
        with theirs, their_lifeline:
            self.process = subprocess.Popen(
                [sys.executable, "-Puc", program, *map(str, [os.getpid(), *shared, *sys.path])],
                pass_fds=shared,
                stdin=subprocess.DEVNULL,
                env=_ONE_THREAD | {"PYGAME_HIDE_SUPPORT_PROMPT": "1"} | dict(os.environ),
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        self.poller = select.poll()
        self.poller.register(self.connection, select.POLLIN)

    def send_file(self, descriptor: int) -> None:
        """Unlike multiprocessing's `send_handle`, this does not wait for the worker to take it."""
        with socket.socket(fileno=os.dup(self.connection.fileno())) as channel:
            channel.setblocking(True)  # a default timeout would change the connection too
            socket.send_fds(channel, [b"f"], [descriptor])

    def last_words(self) -> str:
        self.crash_log.seek(0)
        text = self.crash_log.read().decode(errors="replace").strip()
        return f"\n\n{text}" if text else ""

    def awaited_words(self) -> str:
        """`last_words`, once a worker that may be waiting for a core has begun to write them."""
        deadline = time.monotonic() + GRACE_SECONDS
        while not os.fstat(self.crash_log.fileno()).st_size and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(POLL_SECONDS)
        return self.last_words()

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(GRACE_SECONDS)
        code = self.process.returncode or 0
        cause = f"signal {-code}: {signal.strsignal(-code)}" if code < 0 else f"exit code {code}"
        return f"its process died ({cause}){self.last_words()}"

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for file in (self.connection, self.lifeline, self.crash_log):
            file.close()


def _die_with(parent: int, lifeline: int) -> None:
    """End this process group, with whatever the environments started, when the parent ends."""
    import fcntl  # which not every system has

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


def receive_file(connection: Connection) -> int:
    with socket.socket(fileno=os.dup(connection.fileno())) as channel:
        channel.setblocking(True)
        return socket.recv_fds(channel, 1, 1)[1][0]


def attach(parent: int, channel: int, lifeline: int, crash_log: int) -> Connection:
    """Tie this process to the `Worker` that started it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _die_with(parent, lifeline)
    faulthandler.enable(crash_log, all_threads=False)
    faulthandler.register(signal.SIGUSR1, crash_log, all_threads=False)
    os.set_inheritable(channel, False)
    return Connection(channel)


def pickle_for_workers(value: object, code: Iterable[object]) -> bytes:
    """Any `code` from a module loaded by its path goes by value: no worker could import it."""
    by_value = [
        sys.modules[name]
        for name in {getattr(each, "__module__", None) or "__main__" for each in code}
        if getattr(sys.modules.get(name), "__file__", None)
        and name not in ("__main__", *cloudpickle.list_registry_pickle_by_value())
        and not any(
            finder.find_spec(name.partition(".")[0], None)
            for finder in sys.meta_path
            if hasattr(finder, "find_spec")
        )
    ]
    for module in by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(value))
    finally:
        for module in by_value:
            cloudpickle.unregister_pickle_by_value(module)
