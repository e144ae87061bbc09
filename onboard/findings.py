"""What `hedgehop doctor` found on one machine, as it is stored there and sent to the station."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from onboard.decoding import UNDECODABLE
from onboard.errors import Rejected

KIND = "doctor"  # of the `up` topic
FILE = "doctor.json"  # in the machine's state folder
MAX_FINDINGS, MAX_TEXT = 32, 300
MAX_BYTES = 32_000

Level = Literal["ok", "warning", "no-go"]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]


class Finding(Struct, frozen=True):
    check: Text
    level: Level
    found: Text
    remedy: Text = ""


class Checkup(Struct, frozen=True):
    version: Literal[1]
    findings: Annotated[list[Finding], Meta(max_length=MAX_FINDINGS)]

    @property
    def go(self) -> bool:
        return all(finding.level != "no-go" for finding in self.findings)


def encode(findings: list[Finding]) -> bytes:
    """Checks that passed are left out, so a sound machine sends next to nothing."""
    problems = [Finding(f.check, f.level, f.found[:MAX_TEXT], f.remedy[:MAX_TEXT]) for f in findings if f.level != "ok"]
    return msgspec.json.encode(Checkup(1, problems[:MAX_FINDINGS]))


def decode(payload: bytes) -> Checkup:
    try:
        return msgspec.json.decode(payload[:MAX_BYTES], type=Checkup)
    except UNDECODABLE:
        raise Rejected("bad_checkup") from None
