"""As much of MLflow's REST API as one run needs, on loopback, with answers to spoil."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

EXPERIMENT, RUN = "7", "a" * 32


class MockStore:
    """`interfere(call, body)` sees each request first. It may wait, or return a status and text."""

    def __init__(self):
        self.url, self.status, self.interfere = "", None, lambda call, body: None
        self.metrics, self.params, self.tags, self.files = [], [], [], []

    def steps(self, name):
        return sorted(int(point.get("step", 0)) for point in self.metrics if point["key"] == name)

    def answer(self, call, body):
        root = f"{self.url}/api/2.0/mlflow-artifacts/artifacts"
        if call.startswith("experiments/"):
            return {"experiment": {"experiment_id": EXPERIMENT, "artifact_location": root}}
        if call == "metrics/get-history":
            return {"metrics": [each for each in self.metrics if each["key"] == body["metric_key"]]}
        if call.startswith("artifacts/"):
            self.files.append(call.removeprefix("artifacts/"))
        if call in ("runs/create", "runs/update"):
            self.status = body.get("status", "RUNNING")
        if call == "runs/log-batch":
            for kind in ("metrics", "params", "tags"):
                getattr(self, kind).extend(body.get(kind, ()))
        info = {"run_id": RUN, "experiment_id": EXPERIMENT, "status": self.status or "RUNNING"}
        info |= {"artifact_uri": root, "lifecycle_stage": "active"}
        data = {"metrics": self.metrics, "params": self.params}
        return {"run": {"info": info, "data": data}, "run_info": info}


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        store, address = self.server.store, urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = address.path.split("/", 4)[-1]
        body = json.loads(content) if self.command == "POST" else dict(parse_qsl(address.query))
        status, text = store.interfere(call, body) or (200, json.dumps(store.answer(call, body)))
        with suppress(OSError):  # the client has given up
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

    do_GET = do_POST = do_PUT = _serve

    def log_message(self, *arguments):
        pass


def refusal(status, code):
    return status, json.dumps({"error_code": code, "message": "not for you"})


@contextmanager
def mock_store():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.store = MockStore()
        server.store.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.store
        finally:
            server.shutdown()
