"""Federated training of the LSTM: against central training, under poisoning, and with each way of choosing drones."""

import argparse
import functools
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import numpy as np
import torch

from groundstation import selection
from groundstation.rounds import Rounds
from groundstation.thresholds import RoundSettings
from onboard.history import Rows, as_floats
from onboard.links.experts import Floats
from sitl.bench.runner import Case, Figures
from sitl.federation import attacks, data
from sitl.federation.devices import fleet_of
from sitl.federation.fleet import Fleet
from sitl.switching import early_switching
from training import client, fedavg, lstm
from training.losses import cross_entropy

ROUNDS, SCORED_ROUNDS = 22, 3  # the last few are averaged
CENTRAL_EPOCHS, STATION_EPOCHS, RATE = (10, 30), (6, 12, 24), 0.02  # the baselines get their best on the held-out data
TARGET, MAX_ROUNDS = 1.05, 60  # the selectors race to this many times the central loss
SELECTORS = (("ppo", 10), ("all", 10), ("random", 3), ("random", 5), ("fastest", 3), ("fastest", 5))
SCREENING = "screening"

fly = functools.lru_cache(maxsize=1)(data.fly)  # cases come seed by seed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(seeds=5)
    parser.add_argument("--models", metavar="DIR", help="a folder with another selector.json")


def cases(args: argparse.Namespace) -> list[Case]:
    table: list[Case] = [{"kind": "baselines"}, {"kind": "train", "defence": SCREENING, "attack": None}]
    table += [{"kind": "train", "defence": SCREENING, "attack": attack} for attack in attacks.ATTACKS]
    table += [{"kind": "race", "selector": name, "clients": most, "models": args.models} for name, most in SELECTORS]
    table += [{"kind": "train", "defence": rival, "attack": one} for rival in attacks.RIVALS for one in attacks.ATTACKS]
    seeds = range(1, args.seeds + 1)
    return [case | {"seed": seed} for seed in seeds for case in table] + [{"kind": "switching", "seeds": list(seeds)}]


def run(case: Case) -> Figures:
    torch.set_num_threads(1)
    match case["kind"]:
        case "baselines":
            return _baselines(case["seed"])
        case "train":
            return _train(case["seed"], case["defence"], case["attack"])
        case "race":
            return _race(case)
    return early_switching(case["seeds"])


def _scores(forecasts: Floats, held_out: Floats) -> Figures:
    """Accuracy is on whether a link will deliver at least half. Clipping spares "last value" an infinite loss."""
    labels = held_out[:, -1]
    return {
        "loss": cross_entropy(forecasts.clip(0.01, 0.99), labels),
        "squared_error": float(np.mean((forecasts - labels) ** 2)),
        "accuracy_pct": 100 * float(np.mean((forecasts > 0.5) == (labels > 0.5))),
    }


@functools.lru_cache(maxsize=1)
def _baselines(seed: int) -> Figures:
    flown, held_out = fly(seed), as_floats(fly(seed).held_out)

    def best(rows: Rows, choices: tuple[int, ...]) -> Figures:
        trained = (lstm.train(lstm.initial(seed), as_floats(rows), epochs, seed, rate=RATE) for epochs in choices)
        return _scores(lstm.predict(min(trained, key=lambda w: fedavg.loss(w, held_out)), held_out), held_out)

    return {
        "central": best(np.concatenate(list(flown.drones.values())), CENTRAL_EPOCHS),
        "station_only": best(flown.station, STATION_EPOCHS),
        "last_value": _scores(held_out[:, 0], held_out),
    }


def _train(seed: int, defence: str, attack: str | None) -> Figures:
    """What is scored is the rounds' own weights, so that the gate on releases hides no damage."""
    flown, held_out = fly(seed), as_floats(fly(seed).held_out)
    drones, scores, quarantined = list(flown.drones), [], set[int]()
    bad = dict.fromkeys(Random(seed).sample(drones, round(attacks.SHARE * len(drones))), attack) if attack else {}
    kind = Rounds if defence == SCREENING else attacks.rounds_with(attacks.RIVALS[defence])
    fleet = Fleet(flown, lstm.initial(seed), seed, attacks=bad, kind=kind)
    for number in range(ROUNDS):
        fleet.run_round()
        quarantined |= set(filter(fleet.reputation.quarantined, drones))
        if number >= ROUNDS - SCORED_ROUNDS:
            scores.append(_scores(lstm.predict(fleet.rounds.weights, held_out), held_out))
    return _means(scores) | {
        "honest_quarantined_pct": 100 * len(quarantined - bad.keys()) / (len(drones) - len(bad)),
        "attackers_quarantined_pct": 100 * len(quarantined & bad.keys()) / max(len(bad), 1),
        "update_bytes": fleet.update_bytes,
    }


def _race(case: Case) -> Figures:
    seed = case["seed"]
    flown, held_out, target = fly(seed), as_floats(fly(seed).held_out), TARGET * _baselines(seed)["central"]["loss"]
    fleet = Fleet(
        flown,
        lstm.initial(seed),
        seed,
        devices=dict(zip(flown.drones, fleet_of(len(flown.drones), seed), strict=True)),
        selector=selection.selector(case["selector"], Path(case["models"]) if case["models"] else None),
        settings=RoundSettings(period_s=0, clients=case["clients"]),
    )
    reached = False
    while not reached and fleet.rounds.number < MAX_ROUNDS:
        fleet.run_round()
        reached = _scores(lstm.predict(fleet.rounds.weights, held_out), held_out)["loss"] <= target
    return {"seconds": fleet.now, "rounds": fleet.rounds.number, "reached_pct": 100 * reached}


def _means(runs: list[Figures]) -> Figures:
    return {name: round(fmean(run[name] for run in runs), 4) for name in runs[0]}


def _against(races: list[Figures], random: list[Figures]) -> Figures:
    """A race that never reached the target has no time, so the ratio is over the seeds on which both did."""
    both = [
        (a["seconds"], b["seconds"]) for a, b in zip(races, random, strict=True) if a["reached_pct"] * b["reached_pct"]
    ]
    ratio = round(sum(ours for ours, _ in both) / sum(theirs for _, theirs in both), 3) if both else None
    return {"reached_pct": _means(races)["reached_pct"], "time_vs_random": ratio}


def summary(results: list[tuple[Case, Figures]], args: argparse.Namespace) -> dict[str, Any]:
    def runs(**wanted: object) -> list[Figures]:
        return [figures for case, figures in results if wanted.items() <= case.items()]

    clean, ours = _means(runs(defence=SCREENING, attack=None)), runs(defence=SCREENING)
    baselines = {name: _means([run[name] for run in runs(kind="baselines")]) for name in runs(kind="baselines")[0]}
    poisoned = {
        defence: {
            one: round(_means(runs(defence=defence, attack=one))["loss"] / clean["loss"], 4) for one in attacks.ATTACKS
        }
        for defence in (SCREENING, *attacks.RIVALS)
    }
    caught = {one: _means(runs(defence=SCREENING, attack=one))["attackers_quarantined_pct"] for one in attacks.ATTACKS}
    raced = {(name, most): runs(selector=name, clients=most) for name, most in SELECTORS}
    random = min((each for (name, _), each in raced.items() if name == "random"), key=lambda r: _means(r)["seconds"])
    races: list[Figures] = [
        {"selector": name, "clients": most, **_against(each, random)} for (name, most), each in raced.items()
    ]
    federated = {name: clean[name] for name in baselines["central"]}
    return {
        "seeds": args.seeds,
        "federated_vs_central": round(clean["loss"] / baselines["central"]["loss"], 4),
        "poisoned_vs_clean": max(poisoned[SCREENING].values()),
        "honest_quarantined_pct": _means(ours)["honest_quarantined_pct"],
        "selector_time_vs_random": races[0]["time_vs_random"],
        "selector_reached_pct": races[0]["reached_pct"],
        "update_bytes": max(run["update_bytes"] for run in ours),
        "float32_bytes": 4 * client.SIZE,
        "held_out": [{"model": name} | scores for name, scores in ({"federated": federated} | baselines).items()],
        "poisoned": [{"defence": name, **ratios, "worst": max(ratios.values())} for name, ratios in poisoned.items()],
        "attackers_quarantined_pct": caught,
        "selectors": races,
        "batman_lstm": runs(kind="switching")[0],
    }
