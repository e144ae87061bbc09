"""The console's listening socket and token. The web framework loads only when a browser first comes."""

import contextlib
import logging
import os
import re
import secrets
import select
import socket
import threading
from pathlib import Path

from groundstation.console.console import Console
from groundstation.console.settings import ADDRESS_FILE, CONSOLE_FOLDER, ConsoleSettings
from groundstation.console.tls import certificate_file
from onboard.errors import UserError
from onboard.files import write_atomic, write_if_changed

MAX_CONNECTIONS = 256
MAX_SOCKET_MESSAGE_BYTES = 1 << 20

log = logging.getLogger(__name__)


class Server:
    """Serves from a thread of its own until the process ends. `address` holds the token."""

    def __init__(self, console: Console, settings: ConsoleSettings) -> None:
        self._console, self._settings, self._folder = console, settings, console.folder / CONSOLE_FOLDER
        self._token = _token(self._folder / "token")
        self._certificate = certificate_file(console.folder, settings) if settings.tls else None
        self._listener = listen(settings.host, settings.port)
        self.origin = f"{'https' if settings.tls else 'http'}://{settings.host}:{self._listener.getsockname()[1]}"
        self.address = f"{self.origin}/?token={self._token}"
        write_if_changed(console.folder / ADDRESS_FILE, f"{self.address}\n".encode())
        threading.Thread(target=self._serve, name="console", daemon=True).start()

    def _serve(self) -> None:
        select.select([self._listener], [], [])
        os.environ["NICEGUI_STORAGE_PATH"] = str(self._folder / "nicegui")
        import uvicorn

        from groundstation.console.guard import Guard
        from groundstation.console.site import build

        settings = self._settings
        hosts = {settings.host, *settings.names, *(() if settings.tls else ("localhost",))}
        config = uvicorn.Config(
            Guard(build(self._console), self._token, hosts),
            ssl_certfile=self._certificate,
            limit_concurrency=MAX_CONNECTIONS,
            ws_max_size=MAX_SOCKET_MESSAGE_BYTES,
            proxy_headers=False,
            server_header=False,
            log_config=None,
            log_level="error",
            access_log=False,
        )
        uvicorn.Server(config).run([self._listener])


def listen(host: str, port: int) -> socket.socket:
    """On that port if it is free, and on any other if not."""
    with contextlib.suppress(OSError):
        return socket.create_server((host, port))
    try:
        listener = socket.create_server((host, 0))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UserError(f"the console cannot listen on {host} ({cause}): correct [station.console] host") from error
    log.warning("port %d is taken, so the console uses %d", port, listener.getsockname()[1])
    return listener


def _token(path: Path) -> str:
    """It outlasts a restart, so that open browsers carry on."""
    with contextlib.suppress(FileNotFoundError):
        if re.fullmatch(rb"[\w-]{32}", saved := path.read_bytes().strip()):
            return saved.decode()
    token = secrets.token_urlsafe(24)
    write_atomic(path, token.encode())
    return token
