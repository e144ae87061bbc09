"""HTLR's offline QLS model, trained as its paper says, for `--router htlr` and `n-htlr`."""

import argparse
from typing import Any

from onboard.errors import UserError
from onboard.progress import working

LAYERS = (9, 9, 9, 9, 1)
SAMPLES = 20_000
TOP_SPEED = 50.0  # flights' mean speeds are spread evenly below this
SECONDS = 10.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--flights", type=int, default=6, metavar="N", help="flights to simulate (default: 6)")
    parser.add_argument("--drones", type=int, default=75, metavar="N", help="in each flight (default: 75)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    import numpy as np

    from onboard.history import as_floats
    from onboard.links.htlr import INPUTS, Htlr
    from sitl.cube import cube
    from sitl.parallel import parallel_map
    from sitl.samples import collect
    from training import export, qls

    if not (2 <= args.flights <= 1000 and 20 <= args.drones <= 1000):
        raise UserError("fly 2 to 1000 --flights of 20 to 1000 --drones")
    speeds = [TOP_SPEED * (flight + 0.5) / args.flights for flight in range(args.flights)]
    speeds.append(TOP_SPEED / 2)  # held out
    scenarios = [cube("htlr", 1000 * args.seed + i, args.drones, v, SECONDS, 0) for i, v in enumerate(speeds)]
    flights = parallel_map(collect, scenarios, jobs=args.jobs, scheduler=args.scheduler, label="flying")
    rng = np.random.default_rng(args.seed)

    def draw(chosen: list[Any]) -> Any:
        # The first half of each drone's samples is left out: its links' histories were still filling.
        rows = np.concatenate([rows[len(rows) // 2 :] for flight in chosen for rows in flight.values()])
        samples = as_floats(rng.permutation(rows)[:SAMPLES])
        samples[:, INPUTS.index("energy")] = rng.random(len(samples))  # short flights see only full batteries
        return samples

    training, held_out = draw(flights[:-1]), draw(flights[-1:])
    with working("training"):
        weights = qls.train(LAYERS, qls.initial(LAYERS, args.seed), training, qls.OFFLINE._replace(cross_entropy=False))
    figures = {
        "qls_error": round(float(np.mean((qls.predict(LAYERS, weights, held_out) - held_out[:, -1]) ** 2)), 5),
        "constant_error": round(float(held_out[:, -1].var()), 5),
        "samples": len(training),
    }
    graph, experts = export.link_graph(len(INPUTS), LAYERS, weights, None, np.array([0.5, 0.5], np.float32))
    command = f"hedgehop train htlr --flights {args.flights} --drones {args.drones} --seed {args.seed}"
    export.write_model(
        args.out, Htlr.model, graph, features=INPUTS, layers=LAYERS, experts=experts, command=command, figures=figures
    )
    return {"out": str(args.out)} | figures
