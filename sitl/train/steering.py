"""The steering model: domains of drones learn by FedRDR, and their merged experience is distilled."""

import argparse
from typing import Any

from onboard.progress import working

ROUNDS = 15
HELD_OUT = 60  # domains


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=ROUNDS, metavar="N", help=f"of 100 steps (default: {ROUNDS})")


@working("training")
def run(args: argparse.Namespace) -> dict[str, Any]:
    import numpy as np
    import torch

    from onboard.errors import UserError
    from onboard.files import write_atomic
    from onboard.steering import experience
    from sitl.steering import baselines
    from sitl.steering.federation import federate
    from sitl.steering.networks import Setting, draw
    from training import ddqn, ddqn_export, distil

    torch.set_num_threads(1)
    settings = [Setting(6, 2, radio=True), Setting(10, 4, radio=True), Setting(16, 8, radio=True), Setting(10, 6)]
    memory = federate(settings, "distil", args.rounds, args.seed).memory
    if memory is None:
        raise UserError("there is nothing to distil: give --rounds 1 or more")
    small = distil.distil(ddqn.initial(ddqn.SMALL_WIDTH, args.seed), memory, distil.FINAL_STEPS)
    rng = np.random.default_rng([args.seed, 1])
    unseen = [draw(Setting(12, 4, radio=True), rng) for _ in range(HELD_OUT)]
    ratios = [baselines.by_network(picture, small) / best for picture in unseen if (best := baselines.optimum(picture))]
    figures = {"delay_vs_optimum": round(float(np.mean(ratios)), 4)}
    ddqn_export.write_model(
        args.out, small, f"hedgehop train steering --rounds {args.rounds} --seed {args.seed}", figures
    )
    write_atomic(args.out / experience.FILE, experience.encode_memory(memory), 0o644)
    return {"out": str(args.out), **figures}
