"""A stand-in for TF Serving on loopback. It follows the REST documentation and runs the export."""

import base64
import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tensorflow as tf

NOT_FOUND = 404, {"error": "Servable not found for request"}


def _binary(value):
    return base64.b64decode(value["b64"]) if value.keys() == {"b64"} else value


def predict(signatures, request):
    name = request.get("signature_name", "serving_default")
    if name not in signatures:
        return 400, {"error": f'Serving signature name: "{name}" not found in signature def'}
    ((key, spec),) = signatures[name].structured_input_signature[1].items()
    values = request.get("instances", request.get("inputs"))
    try:
        outputs = signatures[name](**{key: tf.constant(values, spec.dtype)})
    except tf.errors.OpError as error:
        return 400, {"error": error.message}
    outputs = {name: value.numpy().tolist() for name, value in outputs.items()}
    if "instances" in request:
        rows = zip(*outputs.values(), strict=True)
        return 200, {"predictions": [dict(zip(outputs, row, strict=True)) for row in rows]}
    return 200, {"outputs": outputs if len(outputs) > 1 else outputs.popitem()[1]}


def most_images(batching):
    """How many a request may hold under a batching.config."""
    sizes = {k: int(v) for k, v in re.findall(r"(\w+) \{ value: (\d+) \}", batching)}
    return sizes["max_batch_size"]


@contextlib.contextmanager
def serving(
    signatures, name="model", before=lambda request: None, batching=None, version=lambda: 1
):
    """Yields the model's address.

    `before` sees each request, and may return a status and an answer in place of the model's, as
    the server does when it is busy (503) or out of time (504). `version` gives the one version
    that is loaded, or None for a proxy that hides it.
    """
    base = f"/v1/models/{name}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            listed = [{"version": str(version()), "state": "AVAILABLE"}]
            known = self.path == base and version()
            self.answer(*((200, {"model_version_status": listed}) if known else NOT_FOUND))

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request = json.loads(body, object_hook=_binary)
            if instead := before(request):
                self.answer(*instead)
            elif self.path not in (f"{base}:predict", f"{base}/versions/{version()}:predict"):
                self.answer(*NOT_FOUND)
            elif batching and len(request.get("inputs", ())) > most_images(batching):
                self.answer(400, {"error": "Task size is larger than maximum input batch size"})
            else:
                self.answer(*predict(signatures, request))

        def answer(self, status, content):
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(content, default=bytes.decode).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{base}"
        server.shutdown()
