"""Mosquitto's settings and keys, and the command that runs it."""

import os
import pwd
import resource
import shutil
import socket
from pathlib import Path

from groundstation.roster import CONSOLE, GROUND, Roster
from onboard.drivers.child import Account, Child
from onboard.errors import UserError
from onboard.files import write_if_changed

MAX_CONNECTIONS = 8192  # room for half-open connections beside a few thousand drones
SPARE_DESCRIPTORS = 64

SETTINGS = """\
# Written by `hedgehop station` at each start. Paths are relative to this folder.
listener {port} {host}
max_connections {connections}
tls_version tlsv1.3
cafile ca.crt
crlfile revoked.crl
certfile broker.crt
keyfile broker.key
require_certificate true
use_identity_as_username true
# Otherwise a drone could cut another off by taking its client id.
use_username_as_clientid true
allow_anonymous false
acl_file acl
max_packet_size 1048576
max_queued_messages 10000
max_queued_bytes 16777216
memory_limit 536870912
set_tcp_nodelay true
sys_interval 0
log_dest stderr
log_type error
log_timestamp false
"""

ACL = f"""\
pattern write hedgehop/up/%u/#
pattern read hedgehop/to/%u/#
pattern read hedgehop/all/#

user {GROUND}
topic read hedgehop/up/#
topic write hedgehop/all/#
topic write hedgehop/to/#

user {CONSOLE}
topic read hedgehop/up/+/status
topic read hedgehop/up/+/reach
topic read hedgehop/up/+/doctor
topic write hedgehop/to/+/watch
"""


class BrokerFiles:
    """The folder `state/broker`, which holds all that a Mosquitto needs to serve the fleet.

    Mosquitto runs inside that folder and names its files by relative paths. So it can read them as an
    unprivileged user even though the folders above are closed to it.
    """

    def __init__(self, station: Path, host: str, port: int) -> None:
        self.folder = station / "state" / "broker"
        self.host, self.port = host, port
        self.folder.parent.mkdir(mode=0o700, exist_ok=True)
        self.folder.mkdir(exist_ok=True)
        self.folder.chmod(0o711)
        self.account = self._unprivileged_account()
        self._written: dict[str, bytes] = {}
        self.write(Roster.load(station))

    def write(self, roster: Roster) -> bool:
        """True if anything changed, which a running broker applies only by restarting."""
        settings = SETTINGS.format(host=self.host, port=self.port, connections=MAX_CONNECTIONS)
        if self.account is None:
            settings += "user root\n"  # stay whoever started us
        files = roster.broker_files(self.host)
        files |= {"mosquitto.conf": settings.encode(), "acl": ACL.encode()}
        changed = {name: data for name, data in files.items() if self._written.get(name) != data}
        for name, data in changed.items():
            write_if_changed(self.folder / name, data)
            if self.account:
                os.chown(self.folder / name, *self.account)
        self._written = files
        return bool(changed)

    def _unprivileged_account(self) -> Account | None:
        """None if we cannot hand files to another user: we are not root, or are root of a user namespace."""
        if os.geteuid() != 0:
            return None
        probe = self.folder / "acl"
        probe.touch(0o600)
        for name in ("mosquitto", "nobody"):
            try:
                entry = pwd.getpwnam(name)
                os.chown(probe, entry.pw_uid, entry.pw_gid)
            except (KeyError, OSError):
                continue
            return Account(entry.pw_uid, entry.pw_gid)
        return None


def mosquitto(files: BrokerFiles) -> Child:
    """The station's own broker, not yet started. Its address must be up."""
    program = shutil.which("mosquitto", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"]))
    if program is None:
        raise UserError("mosquitto is not installed; install it (apt install mosquitto) or set [broker] host")
    try:
        socket.create_server((files.host, files.port)).close()
    except OSError as error:
        raise UserError(
            f"the broker cannot listen on {files.host}:{files.port} ({os.strerror(error.errno or 0)});"
            " stop the program that does, or change [broker] port on every machine"
        ) from error
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)  # the usual 1,024 is too few for a large fleet
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MAX_CONNECTIONS + SPARE_DESCRIPTORS)), hard))
    return Child("broker", [program, "-c", "mosquitto.conf"], files.folder, files.account)
