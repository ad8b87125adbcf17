"""Time every feature beside its fastest peer, and print the ratios as a Markdown table."""

import os
import subprocess
import sys
from importlib import import_module

from benchmarks import options
from benchmarks.speed.timing import Row

TOPICS = ("inference", "caffe", "predict", "training", "scoring", "data", "export", "gpu_inference")


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of {', '.join(TOPICS)}; by default all")
    parser.add_argument("--rows-only", action="store_true", help="run the topics in this process")
    given = parser.parse_args()
    scratch = options.scratch_folder(given.out)
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    if given.rows_only:
        for topic in given.topics:
            for row in import_module(f"benchmarks.speed.{topic}").rows(given.data, scratch):
                print(line(row), flush=True)
        return

    print(options.hardware())
    if "MULTIBOX_BENCH_MODEL" not in os.environ:
        import multibox

        run = multibox.train(given.data / "bccd", minutes=1, out=scratch / "nano")
        os.environ["MULTIBOX_BENCH_MODEL"] = str(run.best)
    print("\n| Work | multibox | Peer | Peer's time | Ratio | Goal | Note |")
    print("|---|---|---|---|---|---|---|", flush=True)
    # A process each, so that no topic inherits another's thread pools or allocator settings.
    for topic in given.topics or TOPICS:
        paths = ["--data", str(given.data), "--out", str(scratch / topic)]
        subprocess.run(
            [sys.executable, "-m", "benchmarks.speed", "--rows-only", topic, *paths], check=True
        )


def line(row: Row) -> str:
    ratio = row.peer / row.ours if row.peer else None
    goal = f"{row.goal:g}× {'met' if ratio >= row.goal else 'missed'}" if ratio and row.goal else ""
    peer = [row.peer_name, duration(row.peer), f"{ratio:.1f}×"] if ratio else ["", "", ""]
    return "| " + " | ".join([row.work, duration(row.ours), *peer, goal, row.note]) + " |"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


if __name__ == "__main__":
    main()
