"""Stands before every page, socket and download: the right host name, no other origin, and the token."""

import hashlib
import hmac
import re
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 32 << 20  # a fleet's mission files
COOKIE_S = 30 * 86_400
HEADERS = {
    # NiceGUI needs inline scripts, and Vue compiles templates. What counts is that no other host can be named.
    "content-security-policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
# A redirect would not do: after a link on another site, the browser would keep back the strict cookie.
ENTER = '<!doctype html><meta http-equiv="refresh" content="0;url=/"><title>Hedgehop</title>'


class Guard:
    def __init__(self, app: ASGIApp, token: str, hosts: Collection[str]) -> None:
        self._app, self._token, self._hosts = app, token, {host.lower() for host in hosts}
        self._cookie = "hedgehop-" + hashlib.sha256(token.encode()).hexdigest()[:8]  # ports share their cookies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        answer = None if scope["type"] == "lifespan" else self._intercept(HTTPConnection(scope))
        if answer is None:
            await self._app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await answer(scope, receive, send_with_headers)

    def _intercept(self, request: HTTPConnection) -> Response | None:
        headers, tls = request.headers, request.scope["scheme"] in ("https", "wss")
        host = headers.get("host", "").lower()
        own_origin = f"{'https' if tls else 'http'}://{host}"
        if host.partition(":")[0] not in self._hosts:
            return PlainTextResponse("Unknown host name: add it to `names` under [station.console].", 421)
        if headers.get("origin", own_origin).lower() != own_origin:
            return PlainTextResponse("Requests from other origins are refused.", 403)
        if request.scope["path"] == "/" and self._is_token(request.query_params.get("token", "")):
            response = HTMLResponse(ENTER, headers={"cache-control": "no-store"})
            response.set_cookie(self._cookie, self._token, COOKIE_S, secure=tls, httponly=True, samesite="strict")
            return response
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return PlainTextResponse("Requests from other origins are refused.", 403)
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        if not (self._is_token(request.cookies.get(self._cookie, "")) or self._is_token(bearer)):
            return PlainTextResponse("Open the whole address, with its token, as the station gave it.", 401)
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not re.fullmatch("[0-9]{1,18}", length) or int(length) > MAX_BODY_BYTES:
            return PlainTextResponse(f"An upload must state its length, of at most {MAX_BODY_BYTES >> 20} MiB.", 413)
        return None

    def _is_token(self, text: str) -> bool:
        return hmac.compare_digest(text.encode(errors="replace"), self._token.encode())
