"""The LSTM with which `--router batman-lstm` picks between two routes."""

import argparse
from typing import Any

from onboard.errors import UserError
from onboard.progress import working

HELD_OUT_EVERY = 6  # flights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--flights", type=int, default=24, metavar="N", help="flights to simulate (default: 24)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    import torch

    from onboard.links.batman import HISTORY, BatmanLstm
    from sitl import switching
    from sitl.parallel import parallel_map
    from training import export, picker

    if not 2 <= args.flights <= 1000:
        raise UserError("--flights must be from 2 to 1000")
    seeds = [1000 * args.seed + flight for flight in range(args.flights)]
    flights = parallel_map(switching.record, seeds, jobs=args.jobs, scheduler=args.scheduler, label="flying")
    training = switching.labelled(ticks for i, drones in enumerate(flights) if i % HELD_OUT_EVERY for ticks in drones)
    held_out = torch.from_numpy(switching.labelled(ticks for drones in flights[::HELD_OUT_EVERY] for ticks in drones))
    with working("training"):
        network = picker.train(training, args.seed)
    right = (network(held_out[:, :-1]) > 0.5) == held_out[:, -1]
    figures = {
        "accuracy": round(right.float().mean().item(), 4),
        "accuracy_of_never_switching": round(1 - held_out[:, -1].mean().item(), 4),
        "samples": len(training),
    }
    export.write_model(
        args.out,
        BatmanLstm.model,
        picker.to_graph(network),
        features=HISTORY,
        layers=(2, *[picker.HIDDEN] * picker.LAYERS, 1),
        experts=("lstm",),
        command=f"hedgehop train batman-lstm --flights {args.flights} --seed {args.seed}",
        figures=figures,
    )
    return {"out": str(args.out)} | figures
