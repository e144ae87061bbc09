"""The protocol's timers and budgets. Every router of a fleet uses the same ones."""

HELLO_S = 1 / 3
HELLO_JITTER_S = 0.05  # each hello is up to this late; lateness does not add up
ASK_S = 0.74  # a next hop is asked if it is there when two hellos are missed;
ASK_BUSY_S = 0.4  # one is enough...
BUSY_BPS = 1000  # ...if the link carries this many bytes a second...
ROOMY = 32  # ...in a fleet no larger than this. In a larger one, a missed hello has mostly collided.
ANSWER_S = 0.12  # no answer by then: the link's cost jumps, whatever any model says
SUSPECT_S = 0.95  # so does that of any link that is silent for this long
LINK_TIMEOUT_S = 1.5  # the link's routes go
LINK_MEMORY_S = 4.5  # the link is forgotten; longer than the forecast horizon, so that its samples get labels
REPORT_TIMEOUT_S = 5.0  # a neighbour that has not said that it hears us for this long does not
MAX_AGE_S = 0.5  # a beacon that was under way for longer is dropped

# A restarted node has forgotten what it advertised. Until its neighbours have dropped the routes of its last
# run, it forwards only straight to destinations, which cannot make a loop.
HOLD_DOWN_S = LINK_TIMEOUT_S + 0.05

MIN_OFFER_TIMEOUT_S = 4.0  # how long a neighbour's advert stays valid; large tables rotate slowly and get longer
MAX_OFFER_TIMEOUT_S = 60.0
FEASIBILITY_MEMORY_S = 90.0  # outlives every offer that rests on it
REQUEST_GAP_S = 0.4  # between requests for one destination
REQUEST_HOPS = 32

# Control traffic has a hard cap: these per hello, and token buckets for urgent beacons and calls.
ADVERTS_PER_BEACON = 16
REPORTS_PER_HELLO = 12
REQUESTS_PER_BEACON = 6
URGENT_PER_S = 1.5
URGENT_BURST = 6.0
URGENT_RESERVE = 4.0  # of the burst, kept for routes that carry traffic
URGENT_DELAY_S = (0.005, 0.025)  # gathers changes, and keeps neighbours from answering all at once
CALLS_PER_S = 3.0  # requests and their answers, by unicast
CALL_BURST = 12.0
PROBE_GAP_S = 4.0  # for each next hop in use

MAX_NEIGHBOURS = 160  # all get a report within REPORT_TIMEOUT_S
MAX_DESTINATIONS = 1024
