"""A study's runs in its own process, for systems that cannot start workers."""

from collections.abc import Callable
from typing import Any

from covey.studies.execute.messages import Setup, Update, UserCode
from covey.studies.execute.server import Server
from covey.studies.execute.workers import Link, Pool


class _Call:
    """Stands in for a worker's connection to the study."""

    def __init__(self, hear: Callable[[Update], bool]) -> None:
        self.hear, self.stop = hear, False
        self.error: Exception | None = None

    def send(self, update: Update) -> None:
        try:
            self.stop = self.hear(update)
        except Exception as error:
            self.error = error
            raise

    def recv(self) -> bool:
        return self.stop


class InProcessPool(Pool):
    in_process = True

    def __init__(self, code: UserCode) -> None:
        super().__init__(0, "this process, as this system cannot start workers")
        self.size = 1
        self._server = Server(None, Setup(devices=1, user_code=b""))
        self._server.code = code

    def hire(self, place: int) -> Link:
        raise NotImplementedError

    def request(self, message: Any, hear: Callable[[Update], bool] = lambda _: False) -> Any:
        self._server.connection = call = _Call(hear)
        answer = self._server.answer(message)
        if call.error is not None:  # the study's own, which must not pass for the run's
            raise call.error
        return answer
