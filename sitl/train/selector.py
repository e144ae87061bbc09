"""The PPO policy that chooses each federated round's drones."""

import argparse
from statistics import fmean
from typing import Any

from onboard.errors import UserError

EPISODES = 80  # in each update
TASK = 5  # episodes that a process is given at once; the result does not depend on it
FLIGHTS = 2  # whose samples the episodes learn from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--updates", type=int, default=24, metavar="N", help="of the global network (default: 24)")
    parser.add_argument("--as-published", action="store_true", help="use FABD's reward, which ignores a round's length")


def run(args: argparse.Namespace) -> dict[str, Any]:
    import msgspec
    import torch
    from tqdm import trange

    from groundstation.selection import SHAPES, SHIPPED, STATE, Policy
    from onboard.files import write_atomic
    from sitl import samples
    from sitl.federation import episodes
    from sitl.parallel import Workers
    from training.ppo import Trainer

    if args.updates < 1:
        raise UserError("--updates must be at least 1")
    torch.set_num_threads(1)
    trainer, rewards = Trainer(SHAPES, args.seed), []
    with Workers(args.jobs, args.scheduler) as workers:
        scenarios = [samples.varied(1000 * args.seed + flight) for flight in range(FLIGHTS)]
        pool = [rows for flight in workers.map(samples.collect, scenarios, "flying") for rows in flight.values()]
        for update in trange(args.updates, desc="updating", leave=False, disable=None):
            policy = Policy(1, STATE, "", {}, trainer.weights())
            first = args.seed * 10**7 + update * EPISODES
            seeds = range(first, first + EPISODES)
            work = [
                episodes.Work(policy, pool, seeds[at : at + TASK], args.as_published)
                for at in range(0, len(seeds), TASK)
            ]
            batch = [episode for part in workers.map(episodes.roll_out, work, "rollouts") for episode in part]
            rewards.append(fmean(reward for episode in batch for reward in episode.rewards))
            trainer.update(batch, update / args.updates)
    figures = {"first_reward": round(rewards[0], 4), "last_reward": round(rewards[-1], 4)}
    flags = f"--updates {args.updates} --seed {args.seed}"
    command = f"hedgehop train selector {flags}" + " --as-published" * args.as_published
    policy = Policy(1, STATE, command, figures, trainer.weights())
    write_atomic(args.out / SHIPPED.name, msgspec.json.encode(policy) + b"\n", 0o644)
    return {"out": str(args.out), **figures}
