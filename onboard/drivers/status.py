"""The socket in a folder on which the program that runs there takes requests: a line of JSON in, one object out."""

import contextlib
import fcntl
import functools
import json
import os
import socket
from pathlib import Path
from typing import Any, Literal

import msgspec

from onboard.decoding import UNDECODABLE
from onboard.drivers.loop import Loop
from onboard.errors import UserError
from onboard.service import Handler

SOCKET = "status.sock"
ASK_TIMEOUT_S = 5.0
MAX_BYTES = 1 << 24
MAX_REQUEST_BYTES = 1 << 16
MAX_CLIENTS = 16  # that have connected, but not yet asked


class Request(msgspec.Struct):
    version: Literal[1]
    name: str
    arguments: dict[str, Any]


def _request(line: bytes) -> Request:
    try:
        return msgspec.json.decode(line, type=Request)
    except UNDECODABLE as error:
        raise UserError(
            f"not a request ({error}): send one line of JSON, of at most {MAX_REQUEST_BYTES >> 10} KiB"
        ) from None


def _open(folder: Path) -> int:
    try:
        return os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise UserError(f"cannot open {folder} ({error.strerror}): name a machine's folder") from error


def _address(folder: int) -> str:
    """A socket's path may have only 107 bytes, and a folder's may have more."""
    return f"/proc/self/fd/{folder}/{SOCKET}"


class StatusSocket:
    """Also the lock that allows one agent for each folder. The kernel drops the lock when its holder dies.

    The loop waits for a client to read no longer than `patience_s`. With 0, an answer must fit the socket's buffer.
    """

    def __init__(self, folder: Path, loop: Loop, patience_s: float = 0.0) -> None:
        self.handlers: dict[str, Handler] = {}
        self._loop, self._patience_s = loop, patience_s
        self._clients: dict[socket.socket, bytes] = {}  # what each has sent so far
        with contextlib.ExitStack() as undo:
            self._folder = _open(folder)
            undo.callback(os.close, self._folder)
            self._socket = undo.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
            path = Path(_address(self._folder))
            try:
                fcntl.flock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink(missing_ok=True)
                self._socket.bind(str(path))
                undo.callback(path.unlink, missing_ok=True)
                path.chmod(0o600)
            except BlockingIOError as error:
                raise UserError(f"an agent is already running in {folder}: stop it first") from error
            except OSError as error:
                raise UserError(
                    f"cannot make {folder / SOCKET} ({error.strerror}): make the folder writable"
                ) from error
            with contextlib.suppress(OSError):  # the folder's owner may ask an agent that runs as root
                os.chown(path, os.fstat(self._folder).st_uid, -1)
            self._socket.listen()
            loop.watch(self._socket, loop.guarded(self._accept))
            undo.callback(self._drop_clients, keep=0)
            self.close = undo.pop_all().close

    def _accept(self, now: float) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            client = self._socket.accept()[0]
            self._clients[client] = b""
            self._loop.watch(client, self._loop.guarded(functools.partial(self._read, client)))
            self._drop_clients(keep=MAX_CLIENTS)

    def _drop_clients(self, keep: int) -> None:
        while len(self._clients) > keep:
            self._release(next(iter(self._clients))).close()

    def _release(self, client: socket.socket) -> socket.socket:
        self._loop.unwatch(client)
        del self._clients[client]
        return client

    def _read(self, client: socket.socket, now: float) -> None:
        try:
            more = client.recv(MAX_REQUEST_BYTES, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            more = b""
        line = self._clients[client] = self._clients[client] + more
        if more and not line.endswith(b"\n") and len(line) < MAX_REQUEST_BYTES:
            return
        with self._release(client):
            reply = msgspec.json.encode(self._reply(line, now), enc_hook=float)  # numpy's numbers
            with contextlib.suppress(OSError):
                client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MAX_BYTES)
                client.settimeout(self._patience_s)
                client.sendall(reply)

    def _reply(self, line: bytes, now: float) -> dict[str, object]:
        try:
            asked = _request(line)
            if asked.name not in self.handlers:
                raise UserError(f"nothing here answers {asked.name!r}: turn that service on, or upgrade and restart")
            return {"answer": self.handlers[asked.name](asked.arguments, now)}
        except UserError as error:
            return {"error": str(error)}


def ask(folder: Path, name: str = "status", /, **arguments: object) -> dict[str, Any]:
    reply = _exchange(folder, msgspec.json.encode(Request(1, name, arguments)) + b"\n")
    if "error" in reply:
        raise UserError(reply["error"])
    return dict(reply["answer"])


def _exchange(folder: Path, request: bytes) -> dict[str, Any]:
    descriptor = _open(folder)
    try:
        with socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(ASK_TIMEOUT_S)
            agent.connect(_address(descriptor))
            agent.sendall(request)
            with agent.makefile("rb") as answer:
                return dict(json.loads(answer.read(MAX_BYTES)))
    except (FileNotFoundError, ConnectionRefusedError) as error:
        raise UserError(f"no agent is running in {folder}: start `hedgehop node` or `hedgehop station`") from error
    except PermissionError as error:
        raise UserError(f"no permission to ask the agent in {folder}: run as the folder's owner") from error
    except (OSError, ValueError) as error:
        raise UserError(f"the agent in {folder} did not answer: see its log") from error
    finally:
        os.close(descriptor)
