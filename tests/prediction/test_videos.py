import gc
import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch

from multibox.inference.detector import load
from multibox.models.model import Model
from multibox.models.presets import preset_spec
from multibox.prediction.api import predict
from multibox.report.drawing import class_color
from tests.prediction.scenes import read_video, scene, write_video

NTSC = Fraction(30000, 1001)


def bright_box(pixels):
    ys, xs = np.nonzero(pixels.min(axis=2) > 200)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


@pytest.mark.parametrize("name", ["12:30.mp4", "a.MKV", "a.ts", "a.avi", "a.h264"])
def test_every_frame_comes_in_order_with_its_time(rows, name):
    write_video(str(Path(name).absolute()), rate=NTSC)
    found = rows(name, "--out", "out")
    assert [row["frame"] for row in found] == list(range(12))
    assert [row["time"] for row in found] == pytest.approx(np.arange(12) / 29.97, abs=1e-3)
    boxes = [row["detections"][0]["box"] for row in found]
    assert np.allclose(boxes, [[8 + 4 * n, 56, 32 + 4 * n, 88] for n in range(12)], atol=1.6)
    rate, times, _ = read_video(Path(found[0]["drawn"]).absolute())
    assert (rate, len(times)) == (NTSC, 12)


@pytest.mark.parametrize("stamps", [range(30), [0, 1, 2, 7, 8, 30]])
@pytest.mark.parametrize("rate", [NTSC, Fraction(24000, 1001)])
def test_the_copy_keeps_the_exact_rate_and_times(rows, rate, stamps):
    write_video("a.mp4", stamps, rate=rate)
    assert rows("a.mp4", "--out", ".")[0]["drawn"] == "a-2.mp4"
    original, copy = read_video("a.mp4"), read_video("a-2.mp4")
    assert copy[1] == original[1] == [stamp / rate for stamp in stamps]
    assert copy[0] == original[0]
    label = copy[2][0][46:54, 10:12].reshape(-1, 3).mean(axis=0)
    assert label == pytest.approx(class_color(0), abs=25)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_the_rotation_tag_is_applied(rows, degrees, is_mirrored):
    write_video("a.mp4", range(2), turn=(degrees, is_mirrored))
    upright = np.rot90(scene((8, 56, 32, 88)), degrees // 90)[:, :: -1 if is_mirrored else 1]
    first = rows("a.mp4", "--out", "out")[0]
    assert (first["height"], first["width"]) == upright.shape[:2]
    assert first["detections"][0]["box"] == pytest.approx(bright_box(upright), abs=1.6)
    copy = read_video("out/a.mp4")[2][0]
    assert copy.shape == upright.shape
    assert copy[upright > 0].mean() > 200


def test_a_frame_gives_what_the_same_picture_gives_with_a_real_network(tmp_path):
    torch.manual_seed(0)
    detector = load(Model(preset_spec("nano", ["box"], size=(96, 96))), engine="torch")
    path = write_video(tmp_path / "a.mp4", range(2), turn=(90, False))
    for result, stored in zip(predict(detector, path, score=0), read_video(path)[2], strict=True):
        expected = detector(np.rot90(stored).copy(), score=0)
        assert len(expected) > 0
        assert np.allclose(result.detections.boxes, expected.boxes, atol=0.01)


def test_odd_sides_are_padded_in_the_copy(rows):
    write_video("a.mp4", range(3), size=(127, 95))
    assert rows("a.mp4", "--out", "out")[0]["width"] == 127
    assert read_video("out/a.mp4")[2][0].shape == (96, 128, 3)


def test_joined_recordings_keep_time_moving(rows):
    write_video("a.ts", range(5))
    write_video("b.ts", range(5), size=(160, 120))
    Path("joined.ts").write_bytes(Path("a.ts").read_bytes() + Path("b.ts").read_bytes())
    found = rows("joined.ts", "--out", "out")
    assert [row["time"] for row in found] == pytest.approx(np.arange(10) / 25)
    assert [row["width"] for row in found] == [128] * 5 + [160] * 5
    assert len(read_video("out/joined.mp4")[1]) == 10


def test_a_file_cut_short_gives_its_frames_and_is_named(run):
    write_video("a.mp4", range(200), muxing={"movflags": "faststart"})
    whole = Path("a.mp4").read_bytes()
    Path("a.mp4").write_bytes(whole[: len(whole) * 2 // 3])
    status, out, err = run("a.mp4", "--out", "out")
    assert status == 1
    assert "a.mp4 could not be read in full" in err
    assert 50 < len(out.splitlines()) == len(read_video("out/a.mp4")[1]) < 200


def test_frames_are_freed_as_they_pass(detector, tmp_path):
    write_video(tmp_path / "a.mp4", range(300))
    gc.collect()
    gc.disable()
    try:
        for result in predict(detector, tmp_path / "a.mp4", out=tmp_path):
            if result.frame == 250:
                held = sum(type(each) is av.VideoFrame for each in gc.get_objects())
    finally:
        gc.enable()
    assert 0 < held < 20


COMMAND = """
from multibox.cli.app import main
from multibox.inference import detector
from tests.prediction.scenes import BrightBoxEngine
detector.start_engine = lambda *_: BrightBoxEngine()
main()
"""


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_copy_plays(tmp_path, stop, status):
    # So many results overfill the pipe, so the command cannot finish before it is stopped.
    write_video(tmp_path / "a.mp4", range(2000))
    arguments = ["predict", "bright", tmp_path / "a.mp4", "--json", "--out", tmp_path / "out"]
    with subprocess.Popen(
        [sys.executable, "-c", COMMAND, *arguments],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        for _ in range(150):
            assert process.stdout.readline()
        process.send_signal(stop)
        _, err = process.communicate(timeout=30)
    assert (process.returncode, b"Traceback" in err) == (status, False)
    least = 150 if stop == signal.SIGINT else 50
    assert least <= len(read_video(tmp_path / "out" / "a.mp4")[1]) < 2000
