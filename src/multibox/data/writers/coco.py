"""COCO's own layout: `annotations/instances_train.json` beside `train/`, for each split."""

import msgspec
import numpy as np

from multibox.data.dataset import counted
from multibox.data.writers.files import Output


def write(output: Output) -> list[str]:
    classes = output.dataset.classes
    ids = output.dataset.class_ids or range(1, len(classes) + 1)
    categories = [{"id": id, "name": name} for id, name in zip(ids, classes, strict=True)]
    for split, samples in output.dataset.splits.items():
        output.copy_images(split, split)
        image_ids = [image.id for image in samples.images]
        if len({id for id in image_ids if isinstance(id, int)}) < len(image_ids):
            image_ids = list(range(1, len(image_ids) + 1))
        images = [
            {"id": id, "file_name": name, "width": image.size[0], "height": image.size[1]}
            for id, name, image in zip(image_ids, output.names[split], samples.images, strict=True)
        ]
        objects = samples.objects
        corners = objects["box"].astype(float)
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(2)
        columns = (objects[name].tolist() for name in ("image", "label", "crowd", "difficult"))
        rows = zip(
            boxes.tolist(), objects["area"].astype(float).round(4).tolist(), *columns, strict=True
        )
        annotations = [
            {
                "id": number,
                "image_id": image_ids[image],
                "category_id": ids[label],
                "bbox": box,
                "area": area,
                "iscrowd": int(crowd),
                **({"difficult": 1} if difficult else {}),
            }
            for number, (box, area, image, label, crowd, difficult) in enumerate(rows, start=1)
        ]
        content = {"info": {}, "licenses": [], "categories": categories, "images": images}
        path = output.subfolder("annotations") / f"instances_{split}.json"
        path.write_bytes(msgspec.json.encode({**content, "annotations": annotations}))
    if difficult := output.count("difficult"):
        return [
            f'COCO has no difficult flag: {counted(difficult, "box")} marked "difficult": 1, '
            "which multibox reads and other tools ignore."
        ]
    return []
