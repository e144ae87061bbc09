"""The guard and the downloads, over real sockets. One console runs on loopback, and one with TLS in a namespace."""

import http.client
import json
import sqlite3
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from cryptography import x509

from groundstation.console.settings import ConsoleSettings
from groundstation.console.tiles import Tiles
from groundstation.console.tls import certificate_file
from onboard.errors import UserError

HEDGEHOP = Path(sys.executable).with_name("hedgehop")
SOCKET = "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    (folder / "inbox/1").mkdir(parents=True)
    (folder / "inbox/1/page.html").write_text("<script></script>")
    (folder / "inbox/1/link").symlink_to(folder / "state/console/token")
    command = [HEDGEHOP, "sim", "--live", "--no-ground", "--router=measured", "--drones=2", "--record", folder]
    with subprocess.Popen([*command, "--seconds=600"], stderr=subprocess.PIPE, text=True) as sim:
        address = urlsplit(next(line for line in sim.stderr if "token=" in line).split()[-1])

        right = address.query.removeprefix("token=")

        def ask(path, token=right, **headers):
            connection = http.client.HTTPConnection(address.netloc, timeout=60)
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} | headers)
            return connection.getresponse()

        ask.address = address
        yield ask
        sim.kill()


def test_the_simulator_feeds_the_console(ask, eventually):
    eventually(lambda: [row["state"] for row in json.load(ask("/picture"))["members"] if row["at"]][1:])


@pytest.mark.parametrize("path", ["/", "/picture", "/assets/feed.js", "/inbox/1/page.html", SOCKET])
def test_everything_needs_the_token_the_host_name_and_the_origin(ask, path):
    headers = UPGRADE if path == SOCKET else {}
    assert ask(path, Origin=f"http://{ask.address.netloc}", **headers).status in (200, 101)
    for wrong in (
        {"token": ""},
        {"token": "é" * 32},
        {"Host": "rebound.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert ask(path, **headers, **wrong).status in (401, 403, 421)


def test_the_token_becomes_a_strict_cookie(ask):
    cookie = ask(f"/?{ask.address.query}", token="").headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=strict" in cookie
    assert ask("/picture", token="", Cookie=cookie.partition(";")[0]).status == 200
    assert ask("/picture", **{"Content-Length": str(1 << 30)}).status == 413


def test_downloads_stay_in_the_inbox_and_never_run(ask):
    assert ask("/inbox/1/page.html").headers["content-disposition"].startswith("attachment")
    for path in ("1/link", "1/..", "../fleet", "1/..%2f..%2fstate%2fconsole%2ftoken", "1/%00"):
        assert ask(f"/inbox/{path}").status == 404


TLS = """
import http.client, pathlib, ssl, sys
from groundstation.console.console import Console
from groundstation.console.server import Server
from groundstation.console.settings import ConsoleSettings

folder = pathlib.Path(sys.argv[1])
server = Server(Console(folder, *[None] * 4), ConsoleSettings(host="192.0.2.1"))
trust = ssl.create_default_context(cafile=next(folder.glob("state/console/*.pem")))
connection = http.client.HTTPSConnection("192.0.2.1", 8770, context=trust)
connection.request("GET", server.address.removeprefix(server.origin))
print(server.origin, connection.getresponse().headers["set-cookie"])
"""


def test_an_operator_network_gets_tls(field):
    network = 'ip link set lo up; ip address add 192.0.2.1 dev lo; exec "$@"'
    command = ["unshare", "-Urn", "sh", "-ec", network, "sh", sys.executable, "-c", TLS, field.folder]
    output = subprocess.check_output(command, text=True, timeout=120)
    assert output.startswith("https://192.0.2.1:8770")
    assert "Secure" in output


def test_the_certificate_is_kept_until_a_name_is_added(field):
    first, again, renamed = (
        certificate_file(field.folder, ConsoleSettings(names=names)).read_bytes() for names in [(), (), ("laptop",)]
    )
    listed = x509.load_pem_x509_certificate(renamed).extensions.get_extension_for_class(x509.SubjectAlternativeName)
    assert first == again and x509.DNSName("laptop") in listed.value


def test_tiles_are_flipped_and_vector_files_refused(tmp_path):
    path = tmp_path / "my map?.mbtiles"
    with sqlite3.connect(path) as db:
        db.execute("CREATE TABLE tiles AS SELECT 2 zoom_level, 1 tile_column, 0 tile_row, x'ffd8ff' tile_data")
    tiles = Tiles(path)
    assert tiles.get(2, 1, 3) == (b"\xff\xd8\xff", "image/jpeg")
    assert tiles.get(2, 1, 0) is tiles.get(10**9, 0, 0) is None
    with db:
        db.execute("UPDATE tiles SET tile_data = x'1f8b'")
    with pytest.raises(UserError, match="raster"):
        Tiles(path)
    with pytest.raises(UserError, match="cannot read"):
        Tiles(tmp_path / "absent")
