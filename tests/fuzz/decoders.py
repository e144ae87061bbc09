"""Every decoder that we wrote. test_decoders.py and `./dev fuzz` both go by this table."""

from functools import partial

from onboard.errors import Rejected, UserError
from tests.fuzz import files, messages

NOTHING = ()

# Each name has its target, and the only error that an input may raise. Running logic counts what it refuses.
DECODERS = {
    "sealed-datagram": (messages.stranger, NOTHING),
    "seal-echoes": (messages.echoes, Rejected),
    "beacon": (partial(messages.beacon, "hedgehop"), NOTHING),
    "beacon-htlr": (partial(messages.beacon, "htlr"), NOTHING),
    "beacon-batman": (partial(messages.beacon, "batman-lstm"), NOTHING),
    "steering": (messages.steering, NOTHING),
    "carrying": (messages.carrying, NOTHING),
    "mavlink-autopilot": (messages.autopilot, NOTHING),
    "mavlink-ground": (partial(messages.bridge, "ground"), NOTHING),
    "mavlink-up": (partial(messages.bridge, "up"), NOTHING),
    "mavlink-down": (partial(messages.bridge, "down"), NOTHING),
    "mqtt-model": (messages.model, NOTHING),
    "mqtt-domains-watch": (messages.to_drone, NOTHING),
    "mqtt-invitation": (messages.to_learner, Rejected),
    **{
        f"mqtt-{kind}": (partial(messages.to_ground, kind), NOTHING)
        for kind in ("status", "samples", "fallback", "offer", "update", "experience", "steering-weights")
    },
    "mqtt-console": (messages.to_console, NOTHING),
    "gps": (messages.gps, NOTHING),
    "signal-levels": (messages.signals, NOTHING),
    "status-socket": (messages.requests, NOTHING),
    "console-request": (messages.http, NOTHING),
    "netlink": (messages.kernel, NOTHING),
    "config": (files.settings, UserError),
    "radio-config": (files.radio, UserError),
    "scenario": (files.flight, UserError),
    "keys": (files.keys, UserError),
    "roster": (files.roster, UserError),
    "backup": (files.saved_fleet, UserError),
    "mission": (files.mission, UserError),
    "tlog": (files.tlog, UserError),
    "trace": (files.trace, UserError),
    "model-manifest": (files.manifest, UserError),
    "selector": (files.selector, UserError),
    "recording": (files.recording, UserError),
    "drone-state": (files.drone_state, NOTHING),
    "station-state": (files.station_state, UserError),
    "carry-state": (files.carry_state, NOTHING),
    "image": (files.image, UserError),
    "tiles": (files.tiles, UserError),
    "iw-listing": (files.radio_listing, NOTHING),
    "port-url": (files.url, UserError),
}


def start(name, folder):
    """A function to feed, which tells whether the input was taken, and valid samples. `folder` must be empty."""
    target, allowed = DECODERS[name]
    feed, samples = target(folder)

    def checked(data):
        try:
            feed(data)
        except allowed:
            return False
        return True

    return checked, samples
