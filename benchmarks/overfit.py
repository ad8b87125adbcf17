"""Each classic preset must be able to learn a few real images by heart: AP50 above 0.9."""

import shutil

import yaml

import multibox
from benchmarks import options
from multibox.data.source import DataSource
from multibox.models.classic.presets import CLASSIC_PRESETS

IMAGES = ("raccoon-1", "raccoon-12", "raccoon-20", "raccoon-35")
# Learning by heart needs no augmentation. The rest of each recipe is its default.
PLAIN = {
    "distortion": {
        f"{each}_probability": 0 for each in ("brightness", "contrast", "saturation", "hue")
    },
    "expansion": {"probability": 0},
    "samplers": [],
    "interpolations": ["linear"],
    "mirror": False,
}


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("--presets", nargs="+", default=CLASSIC_PRESETS)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--random", nargs="*", default=[], help="presets to start without weights")
    given = parser.parse_args()
    scratch = options.scratch_folder(given.out)
    (few := scratch / "few").mkdir(exist_ok=True)
    for name in IMAGES:
        shutil.copyfile(given.data / "raccoon" / "images" / f"{name}.jpg", few / f"{name}.jpg")
        shutil.copyfile(given.data / "raccoon" / "annotations" / f"{name}.xml", few / f"{name}.xml")
    config = scratch / "plain.yaml"
    config.write_text(yaml.safe_dump({"recipe": {"augmentation": PLAIN}}))

    print(options.hardware())
    for preset in given.presets:
        run = multibox.train(
            DataSource(paths=(str(few),), validation=(str(few),)),
            model=preset,
            config=config,
            batch=len(IMAGES),
            epochs=given.steps,
            pretrained=preset not in given.random,
            out=scratch / preset,
        )
        scores = multibox.evaluate(multibox.load(run.best, engine="torch"), few, split="all")
        print(f"{preset}: AP50 {scores.ap50:.2f} after {given.steps} steps", flush=True)


if __name__ == "__main__":
    main()
