"""Timing whole processes that turn files into one JSON record an image or frame."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from boxwright.parallel import core_count


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    detections: int = 0


def run_process(command: list, cwd: Path) -> Measured:
    """Run a command to its end, and stop the benchmark with its output if it fails."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(f"{command[0]} failed:\n{log.read()}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Measured(seconds, usage.ru_utime + usage.ru_stime, peak)


def run_over(command: list, source: Path, count: int) -> Measured:
    """Run `command OUT SOURCE`, and check that it wrote a record for each image."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "results.jsonl")
        measured = run_process([*command, out, source], out.parent)
        with out.open() as records:
            found = [len(json.loads(record).get("detections", ())) for record in records]
    if len(found) != count:
        sys.exit(f"{command[0]} wrote {len(found)} records for {count} images")
    return replace(measured, detections=sum(found))


def predict_command(model: Path) -> list:
    return [sys.executable, "-m", "boxwright", "predict", model, "--device", "cpu", "--out"]


def our_commands(model: Path) -> dict[str, list]:
    """For the file, and for its INT8 sibling if it has one."""
    files = [model, *filter(Path.exists, [model.with_suffix(".int8.onnx")])]
    return {f"Boxwright, {file}": predict_command(file.absolute()) for file in files}


def compare(
    peers: dict[str, list], ours: dict[str, list], one: Path, many: Path, count: int, repeats: int
) -> None:
    """Print a table of commands run over a source of `count` images, and of one for the start-up.

    They take turns, so that drift is shared. A ratio without start-up follows in brackets.
    """
    contenders = peers | ours
    runs: dict[tuple[str, Path], list[Measured]] = {}
    for _, (source, n), name in product(range(repeats), [(one, 1), (many, count)], contenders):
        runs.setdefault((name, source), []).append(run_over(contenders[name], source, n))
    seconds = {key: statistics.median(run.seconds for run in each) for key, each in runs.items()}
    whole = {name: count / seconds[name, many] for name in contenders}
    steady = {name: (count - 1) / (seconds[name, many] - seconds[name, one]) for name in contenders}

    print(f"{count:,} images, {core_count()} cores, median of {repeats}\n")
    columns = ["Images a second", "Without start-up", "One image, s", "Cores busy", "Peak MB"]
    columns += ["Detections an image", *(f"Over {peer}" for peer in peers)]
    print(f"| Program | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name in contenders:
        last = runs[name, many][-1]
        cells = [
            f"{whole[name]:.2f} | {steady[name]:.2f} | {seconds[name, one]:.2f}",
            f"{last.cpu_seconds / last.seconds:.1f} | {last.peak_megabytes:.0f}",
            f"{last.detections / count:.1f}",
            *(f"{whole[name] / whole[p]:.2f}x ({steady[name] / steady[p]:.2f}x)" for p in peers),
        ]
        print(f"| {name} | {' | '.join(cells)} |")
    print(flush=True)
