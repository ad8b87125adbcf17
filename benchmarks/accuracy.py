"""Train the peer and `nano` for the same time on the same data, then score both."""

import time

import multibox
from benchmarks import options, peer
from multibox.data.source import open_dataset
from multibox.evaluation.scoring import headline


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=["bccd", "aquarium"])
    parser.add_argument("--minutes", type=float, default=5)
    given = parser.parse_args()
    scratch = options.scratch_folder(given.out)
    print(options.hardware())
    print("| Data | Model | Minutes | Images seen | val AP | test AP |\n|---|---|---|---|---|---|")

    def report(name, model, seconds, images, scores):
        cells = [
            name,
            model,
            f"{seconds / 60:.1f}",
            f"{images:,}",
            *(f"{100 * s:.1f}" for s in scores),
        ]
        print("|", " | ".join(cells), "|", flush=True)

    for name in given.sets:
        data = open_dataset(given.data / name).with_validation()
        splits = [split for split in ("val", "test") if split in data.splits]

        model, images = peer.train_for(data.splits["train"], len(data.classes), given.minutes)
        scores = [
            headline(
                samples, [peer.detect(model, each, data.classes) for each in samples], data.classes
            )
            for samples in map(data.splits.get, splits)
        ]
        report(name, "torchvision SSDLite", 60 * given.minutes, images, [s.score for s in scores])

        for minutes in (given.minutes / 5, given.minutes):
            start = time.monotonic()
            run = multibox.train(
                given.data / name, minutes=minutes, out=scratch / f"{name}-{minutes:g}"
            )
            seconds, detector = time.monotonic() - start, multibox.load(run.best)
            scores = [multibox.evaluate(detector, given.data / name, split=s).ap for s in splits]
            report(name, "nano", seconds, run.history[-1]["images"], scores)


if __name__ == "__main__":
    main()
