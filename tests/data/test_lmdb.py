import mmap

import lmdb
import numpy as np
import pytest

from multibox.data.converting import convert
from multibox.data.source import DataSource, open_dataset
from multibox.errors import DatasetError
from multibox.proto.schema import AnnotatedDatum
from tests.data.builders import BOX, assert_same_objects, contents, members, picture, problem, save


def database(folder, records):
    folder.mkdir(parents=True)
    with (
        lmdb.open(str(folder), lock=False) as environment,
        environment.begin(write=True) as writing,
    ):
        for key, value in records.items():
            writing.put(key, value)
    return folder


def record(datum, label=2):
    box = {"xmin": 0.1, "ymin": 0.1, "xmax": 0.6, "ymax": 0.6}
    group = {"group_label": label, "annotation": [{"bbox": box}]}
    return AnnotatedDatum(type=0, datum=datum, annotation_group=[group]).SerializeToString()


@pytest.fixture
def encoded(tmp_path):
    return {"data": picture(tmp_path / "elsewhere/a.jpg").read_bytes(), "encoded": True}


def values_by_image(folder):
    with lmdb.open(str(folder), readonly=True, lock=False) as environment:
        rows = list(environment.begin().cursor())
    assert [key[:9] for key, _ in rows] == [b"%08d_" % index for index in range(len(rows))]
    return {key[9:].rpartition(b"/")[2]: value for key, value in rows}


def test_the_real_databases_hold_their_sources_boxes(real_data, tmp_path):
    root = real_data / "caffe/lmdb"
    names = save(tmp_path / "names.txt", "door\nsofa")
    paths = (str(root / "trainval_lmdb"), str(root / "test_lmdb"))
    records, sources = DataSource(paths, names=str(names)).open(), open_dataset(root)
    assert (records.format, sources.format) == ("lmdb", "voc")
    assert members(records) == members(sources)
    assert [len(split) for split in records.splits.values()] == [18, 2]
    assert_same_objects(records, sources, within=0.01)


def test_written_records_equal_the_original_tools_byte_for_byte(real_data, tmp_path):
    root = real_data / "caffe/lmdb"
    convert(root, to="lmdb", out=tmp_path)
    for ours, theirs in (("train_lmdb", "trainval_lmdb"), ("test_lmdb", "test_lmdb")):
        assert values_by_image(tmp_path / ours) == values_by_image(root / theirs)


def test_raw_records_are_planar_bgr(tmp_path):
    rgb = np.random.default_rng(0).integers(0, 256, (50, 100, 3), np.uint8)
    planes = rgb[..., ::-1].transpose(2, 0, 1).tobytes()
    datum = {"channels": 3, "height": 50, "width": 100, "data": planes}
    dataset = open_dataset(database(tmp_path / "db", {b"00000000_x/a.png": record(datum)}))
    assert contents(dataset) == {"train": {"a.png": [("2", *BOX)]}}
    assert (dataset.classes, dataset.class_ids) == (("1", "2"), (1, 2))
    np.testing.assert_array_equal(dataset.splits["train"][0].read(), rgb)


def test_a_label_map_may_put_background_anywhere(tmp_path, encoded):
    database(tmp_path / "set/db", {b"0_a.jpg": record(encoded, label=0), b"1_b.jpg": b"\xff"})
    items = 'item { name: "car" label: 0 }\nitem { name: "none_of_the_above" label: 1 }'
    save(tmp_path / "set/labelmap_cars.prototxt", items)
    dataset = open_dataset(tmp_path / "set/db")
    assert contents(dataset) == {"train": {"a.jpg": [("car", *BOX)]}}
    assert (dataset.classes, dataset.class_ids) == (("car",), (0,))
    assert "1_b.jpg" in problem(dataset, "unreadable labels")


@pytest.mark.parametrize(
    ("kept", "cause"), [(8192, "truncated"), (100, "as an LMDB"), (0, "as an LMDB")]
)
def test_a_database_cut_short_is_refused(tmp_path, encoded, kept, cause):
    file = database(tmp_path / "db", {b"0_a.jpg": record(encoded)}) / "data.mdb"
    save(file, file.read_bytes()[:kept])
    with pytest.raises(DatasetError, match=rf"data\.mdb.*{cause}"):
        open_dataset(file.parent)


def test_a_page_that_would_abort_the_process_is_refused(tmp_path):
    records = {b"%08d_a.jpg" % n: record({"data": bytes(900), "encoded": True}) for n in range(12)}
    file = database(tmp_path / "db", records) / "data.mdb"
    content = bytearray(file.read_bytes())
    page_start = content.rindex(b"00000011_a.jpg") // mmap.PAGESIZE * mmap.PAGESIZE
    content[page_start + 10] = 0  # Its flags no longer say that it is a leaf.
    with pytest.raises(DatasetError, match=r"data\.mdb: Its pages are damaged"):
        open_dataset(save(file, bytes(content)))


def test_a_database_of_something_else_is_refused(tmp_path):
    with pytest.raises(DatasetError, match="no AnnotatedDatum records"):
        open_dataset(database(tmp_path / "db", {b"a": b"\x08\x03\x10\x20\x18\x20"}))


@pytest.mark.parametrize("target", ["voc", "coco", "yolo", "lmdb"])
def test_keys_cannot_lead_a_conversion_out_of_its_folder(tmp_path, encoded, target):
    outside = str(tmp_path / "escaped.jpg").encode()
    keys = [b"../../../up.jpg", outside, b"..\\..\\up.jpg", b"..", b"", b"a\0\n\xff.sh", b"x" * 400]
    folder = database(tmp_path / "a/b/db", {b"0_" + key: record(encoded) for key in keys})
    before = set(tmp_path.rglob("*"))
    out = convert(folder, to=target, out=tmp_path / "a/b/out").folder
    assert all(path.is_relative_to(out) for path in set(tmp_path.rglob("*")) - before)
    assert len(open_dataset(out).splits["train"]) == len(keys)
