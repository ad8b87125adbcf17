"""Compare settings at equal numbers of images seen. Each variant is a piece of a config file.

python -m benchmarks.ablation --sets aquarium bccd '{}' 'recipe: {optimizer: {kind: adamw}}'
"""

import statistics
from itertools import product

import multibox
from benchmarks import options
from multibox.data.source import open_dataset


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("variants", nargs="+", help="YAML")
    parser.add_argument("--sets", nargs="+", default=["aquarium", "bccd"])
    parser.add_argument("--model", default="nano")
    parser.add_argument("--images", type=int, default=3000, help="images seen in each run")
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    scratch = options.scratch_folder(given.out)
    print(options.hardware())
    for name, (number, variant) in product(given.sets, enumerate(given.variants)):
        size = len(open_dataset(given.data / name).with_validation().splits["train"])
        config = scratch / f"{number}.yaml"
        config.write_text(variant)
        runs = [
            multibox.train(
                given.data / name,
                model=given.model,
                config=config,
                epochs=max(1, round(given.images / size)),
                seed=seed,
                out=scratch / f"{name}-{number}-{seed}",
            )
            for seed in range(given.seeds)
        ]
        scores = [100 * run.history[-1]["score"] for run in runs]
        each = ", ".join(f"{score:.1f}" for score in scores)
        print(f"{name} | {variant} | AP {statistics.mean(scores):.1f} ({each})", flush=True)


if __name__ == "__main__":
    main()
