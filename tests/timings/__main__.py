"""Prints the table of docs/timings.md: `python -m tests.timings [WORD...]`, where a word picks rows, or `pages`."""

import os
import re
import sys
import tempfile
from pathlib import Path

from sitl.testbed.machine import require
from tests.timings import commands, pages


def in_new_folder(measure, *arguments):
    with tempfile.TemporaryDirectory(prefix="hedgehop-") as folder:
        return list(measure(*arguments, Path(folder)))


def show(name, unit, sizes, usages):
    columns = [f"{' → '.join(f'{size:,}' for size in sizes if size)} {unit}"]
    for figures in zip(*usages, strict=True):
        columns.append(" → ".join(f"{figure:.{0 if figure >= 10 else 1}f}" for figure in figures))
    print(f"| {name} | {' | '.join(column.strip() for column in columns)} |", flush=True)


require("time", "time")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # users' installations keep their compiled modules
wanted = sys.argv[1:]
print("| What | Input | Clock, s | CPU, s | Peak memory, MB |\n|---|---|---|---|---|")
for job in commands.JOBS:
    name = re.match(r"--help|((fleet|train|bench) )?\S+( --tracks)?", job.command)[0]
    if not wanted or any(name.startswith(word) for word in wanted):
        show(f"`{name}`", job.unit, job.sizes, [in_new_folder(commands.measure, job, size) for size in job.sizes])
if not wanted or "pages" in wanted:
    for rows in zip(*(in_new_folder(pages.measure, size) for size in pages.SIZES), strict=True):
        (name, _), (unit, _), sizes, usages = zip(*rows, strict=True)
        show(name, unit, sizes, usages)
