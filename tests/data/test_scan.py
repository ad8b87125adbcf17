import hashlib
import shutil
import sys

import pytest

from multibox.data import scan
from multibox.data.samples import Location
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


@pytest.mark.parametrize(
    ("python", "left_to_threads"),
    [(sys.executable, 1), (shutil.which("false"), 40), ("absent", 40)],
    ids=["working", "dying", "absent"],
)
def test_processes_scan_many_images_and_threads_take_what_they_leave(
    tmp_path, monkeypatch, python, left_to_threads
):
    paths = [picture(tmp_path / f"é{n}.jpg", (20 + n, 10)) for n in range(40)]
    save(paths[7], b"no image")
    save(paths[8], paths[8].read_bytes() + bytes(scan._LARGE_BYTES))
    here, scan_one = [], scan._scan
    monkeypatch.setattr(scan, "_scan", lambda *given: here.append(given) or scan_one(*given))
    monkeypatch.setattr(scan, "PROCESSES_FROM", 40)
    monkeypatch.setattr(scan, "_workers", lambda: 2)
    monkeypatch.setattr(sys, "executable", python)
    scans = dict(scan.scan_all([Location(str(path)) for path in paths]))
    assert len(here) == left_to_threads and "not a JPEG" in scans.pop(7).fault
    assert {n: (each.size, each.digest) for n, each in scans.items()} == {
        n: ((20 + n, 10), hashlib.sha256(path.read_bytes()).hexdigest()[:32])
        for n, path in enumerate(paths)
        if n != 7
    }
