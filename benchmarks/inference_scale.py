"""`boxwright predict` from start to exit: one image, then rate and peak memory for many.

    python benchmarks/inference_scale.py MODEL.onnx PHOTOS [--counts 10000 100000]

The images are VGA JPEGs made from those under PHOTOS, all in one folder.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from inference import VGA, link_folder, make_jpegs
from processes import predict_command, run_over

START_UP_REPEATS = 5


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    args = parser.parse_args()
    command = predict_command(args.model.absolute())

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        jpegs = make_jpegs(args.photos, VGA, scratch / "jpegs")
        print("| Images | Seconds | Images a second | Peak memory, MB |\n|---|---|---|---|")
        for count in sorted({1, *args.counts}):
            folder = link_folder(jpegs, count, scratch / str(count))
            repeats = START_UP_REPEATS if count == 1 else 1
            runs = [run_over(command, folder, count) for _ in range(repeats)]
            seconds = statistics.median(run.seconds for run in runs)
            peak = max(run.peak_megabytes for run in runs)
            print(f"| {count:,} | {seconds:.2f} | {count / seconds:.1f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
