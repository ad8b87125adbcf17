"""Stream servers on loopback. Each request is answered by the next function of a script."""

import io
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

import av
from PIL import Image

from tests.prediction.scenes import scene, write_video

GONE = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"


class Client(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(ConnectionError):
            self.asked = self.read_request()
            self.server.requests.append(self.asked)
            next(self.server.script, lambda client: client.wfile.write(GONE))(self)

    def read_request(self):
        lines = []
        while line := self.rfile.readline().decode().strip():
            lines.append(line)
        return lines


@contextmanager
def serving(script):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Client) as server:
        server.script, server.requests, server.daemon_threads = iter(script), [], True
        server.host = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def jpeg(left):
    encoded = io.BytesIO()
    Image.fromarray(scene((left, 32, left + 16, 64))).save(encoded, "JPEG")
    return encoded.getvalue()


def encoded_video(form, stamps=range(12), **options):
    return write_video(io.BytesIO(), stamps, form=form, **options).getvalue()


def whole_file(content, kind="application/octet-stream"):
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(content)}\r\n\r\n"
    return lambda client: client.wfile.write(head.encode() + content)


def unmeasured(content):
    return lambda client: client.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + content)


def motion_jpeg(lefts, *, then=lambda: None):
    def answer(client):
        client.wfile.write(
            b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=cut\r\n\r\n"
        )
        for left in lefts:
            image = jpeg(left)
            head = f"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: {len(image)}\r\n\r\n"
            client.wfile.write(head.encode() + image + b"\r\n")
        then()

    return answer


def rtsp_camera(frames):
    """H.264 as RTP inside the TCP connection (RFC 2326 section 10.12, RFC 6184)."""
    with av.open(io.BytesIO(encoded_video("h264", range(frames))), "r", "h264") as container:
        packets = [bytes(packet) for packet in container.demux() if packet.size]
    description = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
    extras = {
        "DESCRIBE": f"Content-Length: {len(description)}\r\n\r\n{description}",
        "SETUP": "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
    }

    def answer(client):
        request = client.asked
        while request:
            method = request[0].split()[0]
            number = next(line for line in request if line.startswith("CSeq"))
            reply = f"RTSP/1.0 200 OK\r\n{number}\r\n" + extras.get(method, "\r\n")
            client.wfile.write(reply.encode())
            request = method != "PLAY" and client.read_request()
        units = [(n, unit) for n, p in enumerate(packets) for unit in p.split(b"\0\0\1")[1:]]
        for sequence, (frame, unit) in enumerate(units):
            rtp = struct.pack(">BBHII", 0x80, 96, sequence, 3600 * frame, 1) + unit.rstrip(b"\0")
            client.wfile.write(struct.pack(">cBH", b"$", 0, len(rtp)) + rtp)
        time.sleep(0.05)

    return answer
