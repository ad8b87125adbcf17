"""Time every feature beside its fastest peer, and print the ratios as a Markdown table."""

import compileall
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import multibox
from benchmarks import options
from benchmarks.speed.timing import Row

TOPICS = (
    *("inference", "caffe", "predict", "training", "scoring", "data", "export", "gpu_inference"),
    "bounds",
)
HEADER = "| Work | multibox | Peer | Peer's time | Ratio | Goal | Note |\n" + "|---" * 7 + "|"
WITHOUT_NANO = ("caffe", "training", "data", "gpu_inference")


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("topics", nargs="*", help=f"any of {', '.join(TOPICS)}; by default all")
    parser.add_argument("--rows-only", action="store_true", help="run the topics in this process")
    given = parser.parse_args()
    scratch = options.scratch_folder(given.out)
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    if given.rows_only:
        for topic in given.topics:
            for text in lines(topic, given.data, scratch):
                print(text, flush=True)
        return

    # Installing a package compiles it, as it did the peers; a checkout may never have been.
    compileall.compile_dir(Path(multibox.__file__).parent, quiet=1)
    print(options.hardware())
    topics = given.topics or TOPICS
    if "MULTIBOX_BENCH_MODEL" not in os.environ and set(topics) - set(WITHOUT_NANO):
        run = multibox.train(given.data / "bccd", minutes=1, out=scratch / "nano")
        os.environ["MULTIBOX_BENCH_MODEL"] = str(run.best)
    # A process each, so that no topic inherits another's thread pools or allocator settings.
    for topic in topics:
        print(f"\n### `{topic}`\n", flush=True)
        paths = ["--data", str(given.data), "--out", str(scratch / topic)]
        subprocess.run(
            [sys.executable, "-m", "benchmarks.speed", "--rows-only", topic, *paths], check=True
        )


def lines(topic: str, data: Path, scratch: Path) -> Iterator[str]:
    module = import_module(f"benchmarks.speed.{topic}")
    if topic == "bounds":
        yield from module.report(data, scratch)
        return
    measured = False
    for row in module.rows(data, scratch):
        yield line(row) if measured else f"{HEADER}\n{line(row)}"
        measured = True
    if not measured:
        yield "Not measured on this machine."


def line(row: Row) -> str:
    ratio = row.peer / row.ours if row.peer else None
    goal = f"{row.goal:g}× {'met' if ratio >= row.goal else 'missed'}" if ratio and row.goal else ""
    peer = [row.peer_name, duration(row.peer), f"{ratio:.1f}×"] if ratio else ["", "", ""]
    return "| " + " | ".join([row.work, duration(row.ours), *peer, goal, row.note]) + " |"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


if __name__ == "__main__":
    main()
