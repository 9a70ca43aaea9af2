"""Cameras on loopback: MJPEG over HTTP, and RTSP from a real mediamtx."""

import base64
import contextlib
import io
import json
import threading
import time
from fractions import Fraction
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av

from support.servers import serving, wait_until


class MjpegCamera:
    """Sends `image` again and again, to those who have the `login`."""

    def __init__(self, image, login=None, rate=50):
        self.image, self.login, self.rate = image, login, rate
        self.paths, self.sent, self._era, self._silenced = [], 0, 0, 0
        camera = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with contextlib.suppress(OSError):
                    camera._answer(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self._server.server_port}"

    def _answer(self, request):
        self.paths.append(request.path)
        wanted = self.login and f"Basic {base64.b64encode(self.login.encode()).decode()}"
        if wanted and request.headers["Authorization"] != wanted:
            request.send_response(401)
            request.send_header("WWW-Authenticate", 'Basic realm="camera"')
            return request.end_headers()
        if request.path == "/missing":
            return request.send_error(404)
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        request.end_headers()
        if request.path == "/page":
            return request.wfile.write(b"<html>\n" * 100)
        era, silenced = self._era, self._silenced
        while era == self._era:
            if silenced == self._silenced:
                self.image.save(jpeg := io.BytesIO(), "JPEG", quality=95)
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n"
                request.wfile.write(f"{head}\r\n".encode() + jpeg.getvalue() + b"\r\n")
                self.sent += 1
            time.sleep(1 / self.rate)
        return None

    def hang_up(self):
        self._era += 1

    def silence(self):
        """Keep the connections that are open, and send them nothing more."""
        self._silenced += 1

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.hang_up()
        self._server.shutdown()
        self._server.server_close()


def _publish(address, image, rate, begun, stop):
    options = {"rtsp_transport": "tcp"}
    with contextlib.suppress(av.FFmpegError), av.open(address, "w", "rtsp", options) as output:
        fast = {"preset": "ultrafast", "tune": "zerolatency", "g": str(rate // 2)}
        stream = output.add_stream("libx264", rate, fast)
        stream.width, stream.height = image.size
        frame, started = av.VideoFrame.from_image(image), time.monotonic()
        frame.time_base, number = Fraction(1, rate), 0
        while not stop.wait(max(0, started + number / rate - time.monotonic())):
            frame.pts, number = number, number + 1
            output.mux(stream.encode(frame))
            begun.set()


@contextlib.contextmanager
def rtsp_camera(folder, port, password, image, rate=50, **settings):
    """Serve `image` as H.264 at /door, to `admin` alone. At the end the server is killed."""
    digest = base64.b64encode(sha256(password.encode()).digest()).decode()
    config = {
        **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        **dict.fromkeys(("api", "metrics", "pprof", "playback"), False),
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {"user": "admin", "pass": f"sha256:{digest}", "permissions": [{"action": "read"}]},
            {"user": "source", "pass": "source", "permissions": [{"action": "publish"}]},
        ],
        "paths": {"door": {}},
    }
    (file := folder / "mediamtx.yml").write_text(json.dumps(config | settings))
    scheme = "rtsps" if settings.get("rtspEncryption") else "rtsp"
    address = f"{scheme}://source:source@127.0.0.1:{port}/door"
    begun, stop = threading.Event(), threading.Event()
    publisher = threading.Thread(target=_publish, args=(address, image, rate, begun, stop))
    try:
        with serving(["mediamtx", file], port, cwd=folder):
            publisher.start()
            wait_until(begun.is_set)
            yield
    finally:
        stop.set()
        if publisher.ident:
            publisher.join()
