"""`./dev fuzz`: gives each decoder to atheris, and keeps what breaks it."""

import argparse
import logging
import os
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from random import Random

import atheris

from tests.fuzz.mutation import mutate

OUT = Path("build/fuzz")
PRODUCT = ["onboard", "training", "groundstation", "hw", "sitl"]
MAX_BYTES = 70_000
HANG_S = 30
RUN = 1000  # inputs to one instance of the logic, whose tables would else fill with rubbish


def fuzz(name, start, seconds, scratch):
    """Goes on after a failure, since one shallow bug would hide all others. Ends the process."""
    corpus, failures, count, slowest_s = OUT / name, set(), 0, 0.0
    feed, samples = start(name, Path(tempfile.mkdtemp(dir=scratch)))
    corpus.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(samples):
        (corpus / f"sample-{number}").write_bytes(sample)

    def one(data):
        nonlocal feed, count, slowest_s
        began, count, failed = time.process_time(), count + 1, False
        try:
            feed(data)
        except Exception as bug:
            frame, failed = traceback.extract_tb(bug.__traceback__)[-1], True
            if (where := (type(bug), frame.filename, frame.lineno)) not in failures:
                failures.add(where)
                (OUT / f"{name}-{len(failures)}.input").write_bytes(data)
                (OUT / f"{name}-{len(failures)}.txt").write_text(traceback.format_exc(-12))
        slowest_s = max(slowest_s, time.process_time() - began)
        if time.process_time() > seconds:
            print(f"{name:22} {count:8} inputs, slowest {slowest_s:6.3f} s, {len(failures)} failures", flush=True)
            os._exit(bool(failures))
        if failed or count % RUN == 0:
            feed, _ = start(name, Path(tempfile.mkdtemp(dir=scratch)))

    def mutator(data, size, seed):
        rng = Random(seed)
        data = rng.choice(samples) if rng.random() < 0.2 else data
        return (mutate(data, rng) if rng.random() < 0.6 else atheris.Mutate(data, size))[:size]

    os.dup2(os.open(OUT / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
    options = [f"-max_len={MAX_BYTES}", f"-timeout={HANG_S}", f"-artifact_prefix={corpus}-", "-rss_limit_mb=3000"]
    atheris.Setup([name, str(corpus), *options], one, custom_mutator=mutator)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=f"Failures and each corpus are kept in {OUT}.")
    parser.add_argument("names", nargs="*", metavar="DECODER", help="default: all of tests/fuzz/decoders.py")
    parser.add_argument("--seconds", type=float, default=120, help="of CPU, for each (default: %(default)s)")
    args = parser.parse_args()
    logging.disable()
    warnings.simplefilter("ignore", ResourceWarning)
    with atheris.instrument_imports(include=PRODUCT):
        from tests.fuzz.decoders import DECODERS, start
    if unknown := set(args.names) - set(DECODERS):
        parser.error(f"there is no decoder {min(unknown)}: choose from {', '.join(DECODERS)}")
    failed = []
    for name in args.names or DECODERS:
        with tempfile.TemporaryDirectory() as scratch:
            if not (child := os.fork()):  # libFuzzer runs once in a process
                try:
                    fuzz(name, start, args.seconds, scratch)
                except Exception:
                    traceback.print_exc()
                os._exit(1)
            failed += [name] * bool(os.waitpid(child, 0)[1])
    sys.exit(f"failed: {', '.join(failed)}; see {OUT}" if failed else 0)


if __name__ == "__main__":
    main()
