from multibox.data import scan
from multibox.data.source import open_dataset
from multibox.storage import cache_folder
from tests.data.builders import members, picture, problem, save, voc, voc_object, voc_xml

CAT = voc_object()


def test_a_truncated_image_is_found_listed_and_left_as_it_is(tmp_path):
    path = voc(tmp_path, a=CAT, b=CAT) / "JPEGImages/b.jpg"
    cut = save(path, path.read_bytes()[:-100]).read_bytes()
    dataset = open_dataset(tmp_path)
    assert members(dataset) == {"train": ["a.jpg"]}
    assert "b.jpg" in problem(dataset, "unreadable image") and path.read_bytes() == cut


def test_only_changed_images_are_decoded_again(tmp_path, monkeypatch):
    decoded = []
    verify = scan.verify_image
    monkeypatch.setattr(
        scan, "verify_image", lambda b, name: decoded.append(b) or verify(b, name=name)
    )
    voc(tmp_path, a=CAT, b=CAT)
    before = [sample.fingerprint for sample in open_dataset(tmp_path).splits["train"]]
    assert len(decoded) == 2

    save(tmp_path / "Annotations/a.xml", voc_xml(voc_object("dog")))
    changed = picture(tmp_path / "JPEGImages/b.jpg", (200, 100))
    first, second = open_dataset(tmp_path).splits["train"]
    assert decoded[2:] == [changed.read_bytes()] and second.size == (200, 100)
    assert first.fingerprint == before[0] and second.fingerprint != before[1]

    for file in cache_folder("scans").iterdir():
        file.write_bytes(file.read_bytes()[:20])
    assert open_dataset(tmp_path).splits["train"][1].fingerprint == second.fingerprint


def test_a_cache_that_cannot_be_written_costs_nothing_but_time(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIBOX_CACHE", str(save(tmp_path / "file", "")))
    assert members(open_dataset(voc(tmp_path / "set", a=CAT))) == {"train": ["a.jpg"]}
