"""The standalone server, as the SDK uses it."""

from collections.abc import Iterator
from contextlib import contextmanager

from skybus import _standalone
from skybus._errors import UnavailableError
from skybus._resources import Progress, Report
from skybus._transport import Gateway
from skybus_shared.home import Home


class LocalServer:
    def __init__(self, report: Report, *, may_start: bool = True) -> None:
        self._home = Home.current()
        self._report = report
        self._may_start = may_start
        self._warned = False

    def locate(
        self, *, separate: bool | None = None, host: str | None = None, port: int | None = None
    ) -> Gateway:
        with self._explained():
            if self._may_start:
                server = _standalone.ensure_running(
                    self._home, separate=separate, host=host, port=port, on_start=self._starting
                )
            elif running := _standalone.running(self._home):
                server = running
            else:
                raise UnavailableError("The server is not running.", "Run `skybus api start`.")
        if server.outdated and not self._warned:
            self._warned = True
            warning = "The server runs another install of Skybus. `skybus api stop` renews it."
            self._report(Progress("warning", warning))
        certificate = (
            str(self._home.certificate_file) if server.endpoint.startswith("https") else None
        )
        return Gateway(server.endpoint, server.token, server.pids, certificate)

    def hand_over_environment(self) -> None:
        with self._explained():
            _standalone.hand_over_environment(self._home)

    def run_in_foreground(
        self, *, separate: bool | None, host: str | None, port: int | None
    ) -> None:
        with self._explained():
            _standalone.run_in_foreground(self._home, separate=separate, host=host, port=port)

    def set_shared(self, shared: bool) -> None:
        with self._explained():
            _standalone.set_shared(self._home, shared)

    def set_certificate(self, pair: tuple[str, str] | None) -> None:
        with self._explained():
            _standalone.set_certificate(self._home, pair)

    def stop(self) -> bool:
        with self._explained():
            return _standalone.stop(self._home)

    def was_stopped_since(self, moment: float) -> bool:
        return _standalone.was_stopped_since(self._home, moment)

    def _starting(self) -> None:
        self._report(Progress("waiting", "Starting the Skybus server"))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _standalone.StartError as error:
            raise UnavailableError(str(error)) from None
        except OSError as error:
            message = f"Cannot use {self._home.root} as SKYBUS_HOME: {error.strerror}."
            raise UnavailableError(message) from None
        finally:
            self._report(Progress("waiting", ""))
