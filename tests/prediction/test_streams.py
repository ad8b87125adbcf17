import base64
import io
import itertools
import json
import sys
import threading
from pathlib import Path

import av
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multibox.prediction import video
from multibox.prediction.addresses import without_secrets
from multibox.prediction.api import predict
from tests.prediction.scenes import read_video
from tests.prediction.servers import (
    encoded_video,
    jpeg,
    motion_jpeg,
    rtsp_camera,
    serving,
    unmeasured,
    whole_file,
)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def left_edge(result):
    return round(float(result.detections.boxes[0, 0]))


def test_a_recording_on_a_server_gives_every_frame_once(rows):
    with serving(itertools.repeat(whole_file(encoded_video("matroska")))) as server:
        found = rows(f"http://{server.host}/clip.mkv")
    assert [row["frame"] for row in found] == list(range(12))


def test_a_photo_on_a_server_is_one_image(rows):
    with serving(itertools.repeat(whole_file(jpeg(32), "image/jpeg"))) as server:
        (found,) = rows(f"http://{server.host}/a.jpg", "--out", "out")
    assert "frame" not in found
    assert Path(found["drawn"]).read_bytes().startswith(b"\xff\xd8")


def test_a_slow_reader_gets_the_newest_frame_and_not_a_backlog(detector):
    first_taken, all_read = threading.Event(), threading.Event()

    def lefts():
        while not first_taken.wait(0.002):
            yield 8
        yield from [40] * 100 + [96]

    def once_more(client):
        all_read.set()
        client.wfile.write(b"HTTP/1.1 404 Not Found\r\n\r\n")

    with serving([motion_jpeg(lefts()), once_more]) as server:
        results = predict(detector, f"http://{server.host}/live")
        first = next(results)
        first_taken.set()
        assert all_read.wait(20)
        (last,) = results
    assert (left_edge(first), left_edge(last)) == (8, 96)
    assert last.frame > first.frame + 100
    assert not results.skipped


def test_a_camera_is_followed_across_a_restart_without_showing_its_password(run):
    def busy(client):
        client.wfile.write(b"HTTP/1.1 503 Service Unavailable\r\n\r\n")

    with serving([motion_jpeg([8] * 5), busy, motion_jpeg([64] * 5)]) as server:
        address = f"http://admin:hunter2@{server.host}/live?channel=2&token=hunter2"
        status, out, err = run(address, "--json", "--out", "out")
    found = [json.loads(line) for line in out.splitlines()]
    assert (status, "Reconnecting" in err, "is back" in err) == (0, True, True)
    assert [found[end]["detections"][0]["box"][0] for end in (0, -1)] == [8, 64]
    assert (found[-1]["frame"], found[-1]["source"]) == (9, f"http://{server.host}/live?channel=2")
    assert "hunter2" not in out + err + str(list(Path("out").iterdir()))
    assert "token=hunter2" in server.requests[0][0]
    times = read_video(found[0]["drawn"])[1]
    assert [float(time - times[0]) for time in times] == pytest.approx(
        [row["time"] - found[0]["time"] for row in found]
    )


def test_the_password_reaches_the_server_but_not_the_error(run):
    def refuse(client):
        client.wfile.write(
            b'HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: Basic realm="a"\r\n'
            b"Content-Length: 0\r\n\r\n"
        )

    with serving(itertools.repeat(refuse)) as server:
        status, _, err = run(f"http://admin:hunter2@{server.host}/live")
    assert (
        f"Authorization: Basic {base64.b64encode(b'admin:hunter2').decode()}" in server.requests[1]
    )
    assert (status, "401" in err, "hunter2" in err) == (1, True, False)


def test_an_address_without_its_scheme_keeps_its_password_too(run):
    outcome = run("admin:hunter2@camera/live")
    assert "camera/live does not exist" in outcome.err
    assert "hunter2" not in outcome.err


def test_silence_is_a_drop_and_a_stream_that_stays_away_is_a_failure(run, monkeypatch):
    monkeypatch.setattr(video, "SILENCE_SECONDS", 0.5)
    over = threading.Event()
    with serving([motion_jpeg([8] * 60, then=over.wait)]) as server:
        status, out, err = run(f"http://{server.host}/live", "--reconnect", 0.3)
        over.set()
    assert (status, "1 box" in out) == (1, True)
    assert "dropped (nothing came for 0.5 s) and did not come back in 0.3 s" in err


def test_a_stream_goes_on_while_there_is_more_and_ends_when_it_repeats(run):
    parts = [unmeasured(encoded_video("mpegts", range(start, start + 12))) for start in (0, 50)]
    with serving(itertools.chain(parts, itertools.repeat(parts[1]))) as server:
        status, out, err = run(f"http://{server.host}/live.ts")
    assert (status, len(server.requests), "Warning" in err) == (0, 3, False)
    assert " frame 23 " in out.splitlines()[-1]


def test_an_rtsp_camera_is_followed_across_a_drop(detector):
    with serving(itertools.repeat(rtsp_camera(40))) as server:
        address = f"rtsp://admin:hunter2@{server.host}/live"
        with predict(detector, address) as results:
            result = next(result for result in results if result.frame >= 45)
    assert len(server.requests) >= 2
    assert (result.source, len(result.detections)) == (f"rtsp://{server.host}/live", 1)


def test_a_live_playlist_is_played_at_its_own_pace(detector):
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1.6,\n0.ts\n"
    files = {"/live.m3u8": playlist, "/0.ts": encoded_video("mpegts", range(40))}

    def answer(client):
        whole_file(files[client.asked[0].split()[1]])(client)

    with (
        serving(itertools.repeat(answer)) as server,
        predict(detector, f"http://{server.host}/live.m3u8") as results,
    ):
        taken = list(itertools.islice(results, 6))
    assert taken[-1].time >= taken[-1].frame / 25 - 0.1
    assert taken[-1].frame < 39


def test_two_cameras_are_followed_at_once(detector):
    with (
        serving([motion_jpeg(itertools.repeat(8))]) as one,
        serving([motion_jpeg(itertools.repeat(64))]) as other,
        predict(detector, f"http://{one.host}/", f"http://{other.host}/") as results,
    ):
        seen = set()
        for result in itertools.islice(results, 2000):
            seen.add((result.source, left_edge(result)))
            if len(seen) == 2:
                break
    assert seen == {(f"http://{one.host}/", 8), (f"http://{other.host}/", 64)}


@pytest.mark.skipif(sys.platform != "linux", reason="cameras are named differently")
@pytest.mark.parametrize("camera", [1, "1", "/dev/video1"])
def test_a_camera_is_opened_by_its_number(detector, monkeypatch, camera):
    content, opened, real_open = encoded_video("mpegts"), [], av.open

    def fake_open(*arguments, **_):
        opened.append(arguments)
        return real_open(io.BytesIO(content))

    monkeypatch.setattr(av, "open", fake_open)
    results = predict(detector, camera, reconnect=0)
    assert [result.source for result in results][-1] == "camera 1"
    assert opened == [("/dev/video1", "r", "v4l2")]
    assert "dropped" in results.skipped[0].message


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://cam:554/a/b.sdp", "rtsp://cam:554/a/b.sdp"),
        ("rtsp://u:p@[::1]:554/s?channel=1&subtype=0", "rtsp://[::1]:554/s?channel=1&subtype=0"),
        ("http://cam/video.cgi?user=me@home&pwd=p@ss", "http://cam/video.cgi"),
        ("http://u:p@cam/video.cgi?pwd=p@ss", "http://cam/video.cgi"),
        ("srt://cam:9000?passphrase=p@ss", "srt://cam:9000"),
        ("rtsp://cam/user=admin_password=secret_channel=1.sdp", "rtsp://cam/"),
        ("rtsp://cam/user=admin&password=secret&channel=3", "rtsp://cam/?channel=3"),
        ("https://cam/live.m3u8?secret#secret", "https://cam/live.m3u8"),
    ],
)
def test_addresses_are_shown_without_secrets(address, shown):
    assert without_secrets(address) == shown


@settings(max_examples=300)
@given(st.text("Z@/?#:&=;%", max_size=6), st.sampled_from(["", "?token=Z", "?token=Z@Z"]))
def test_no_part_of_any_password_is_shown(password, query):
    assert "Z" not in without_secrets(f"rtsp://admin:Z{password}Z@cam/live{query}")
