"""A stand-in for TF Serving on loopback. It follows the REST documentation and runs the export."""

import base64
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tensorflow as tf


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


@contextlib.contextmanager
def serving(signatures, name="model", before=lambda request: None):
    """Yields the model's address. `before` sees each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            before(request := json.loads(body, object_hook=_binary))
            status, answer = 404, {"error": "Servable not found for request"}
            if self.path == f"/v1/models/{name}:predict":
                status, answer = predict(signatures, request)
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer, default=bytes.decode).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/models/{name}"
        server.shutdown()
