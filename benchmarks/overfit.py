"""Each classic preset must be able to learn a few real images by heart: AP50 above 0.9."""

import shutil

import yaml

import multibox
from benchmarks import options
from multibox.models.classic.presets import CLASSIC_PRESETS

IMAGES = ("raccoon-1", "raccoon-12", "raccoon-20")
COLOURS = ("brightness", "contrast", "saturation", "hue")
# The networks, priors, matching, mining and loss are the presets' own. Learning by heart needs no
# augmentation, and AdamW does in tens of steps what the published SGD does in thousands.
RECIPE = {
    "augmentation": {
        "distortion": {f"{each}_probability": 0 for each in COLOURS},
        "expansion": {"probability": 0},
        "samplers": [],
        "interpolations": ["linear"],
        "mirror": False,
    },
    "schedule": {"policy": "cosine", "warmup": 0.1},
    "optimizer": {"kind": "adamw", "rate": 1e-3, "backbone_rate": 0.2, "square_decay": 0.95},
    "validation": {"every": 10**9},
}


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("--presets", nargs="+", default=CLASSIC_PRESETS)
    parser.add_argument("--random", nargs="*", default=[], help="presets to start without weights")
    given = parser.parse_args()
    scratch = options.scratch_folder(given.out)
    for split in ("train", "val"):
        (folder := scratch / "few" / split).mkdir(parents=True)
        for name in IMAGES:
            for file in (f"images/{name}.jpg", f"annotations/{name}.xml"):
                shutil.copyfile(given.data / "raccoon" / file, folder / file.partition("/")[2])

    print(options.hardware())
    for preset in given.presets:
        # VGG is costly, so its early stages stay as they are. The others have BatchNorm on a 1×1
        # map, where statistics need more than three values.
        steps, batch, frozen = (50, 3, 3) if "vgg" in preset else (60, 12, 0)
        config = scratch / f"{preset}.yaml"
        config.write_text(yaml.safe_dump({"recipe": RECIPE | {"frozen_stages": frozen}}))
        run = multibox.train(
            scratch / "few",
            model=preset,
            config=config,
            batch=batch,
            epochs=steps * batch // len(IMAGES),
            pretrained=preset not in given.random,
            out=scratch / preset,
        )
        scores = multibox.evaluate(multibox.load(run.last, engine="torch"), scratch / "few")
        print(f"{preset}: AP50 {scores.ap50:.2f} after {steps} steps", flush=True)


if __name__ == "__main__":
    main()
