"""What TF Serving reads beside the graph: warm-up requests and configuration."""

import json
import re
import shlex
from pathlib import Path

from yolo_rs import files
from yolo_rs.backend import tf
from yolo_rs.geometry import Array
from yolo_rs.inference.runners import BATCH, rest

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
MODELS_FILE, BATCHING_FILE = "models.config", "batching.config"
MAX_REQUEST = 1024  # Images.


def model_name(base: Path) -> str:
    """The folder's name, or its run's, in the letters that a URL takes as they are."""
    base = base.resolve()
    name = base.parent.name if base.name == "export" else base.name
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_") or "yolo_rs"


def write_warmup(version: Path, name: str, requests: dict[str, dict[str, Array]]) -> None:
    """`requests` holds the inputs for each signature."""
    from tensorflow_serving.apis import prediction_log_pb2

    with tf.io.TFRecordWriter(str(version / WARMUP_FILE)) as writer:
        for signature, inputs in requests.items():
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.name, request.model_spec.signature_name = name, signature
            for key, value in inputs.items():
                request.inputs[key].CopyFrom(tf.make_tensor_proto(value))
            writer.write(log.SerializeToString())


def write_configs(base: Path) -> None:
    """Files that are already there may have been edited, and stay."""
    name = model_name(base)
    texts = {
        MODELS_FILE: "model_config_list {\n  config {\n"
        f'    name: "{name}"\n    base_path: "/models/{name}"\n    model_platform: "tensorflow"\n'
        "  }\n}\n",
        # Without splitting, the server refuses a request of more images than one batch holds.
        BATCHING_FILE: f"max_batch_size {{ value: {MAX_REQUEST} }}\n"
        "enable_large_batch_splitting { value: true }\n"
        f"max_execution_batch_size {{ value: {2 * BATCH} }}\n"
        "batch_timeout_micros { value: 2000 }\n"
        "max_enqueued_batches { value: 100 }\n"
        "num_batch_threads { value: 2 }\n",
    }
    for file, text in texts.items():
        if not (base / file).exists():
            files.write_text(base / file, text)


def instructions(base: Path, takes_files: bool) -> str:
    name = model_name(base)
    inside, address = f"/models/{name}", f"http://localhost:8501/v1/models/{name}"
    if takes_files:
        body = """printf '{"instances": [{"b64": "%s"}]}' "$(base64 < image.jpg | tr -d '\\n')\""""
    else:
        body = "echo " + shlex.quote(json.dumps({"signature_name": "serving_info", "inputs": [""]}))
    return (
        "Serve it:\n"
        f"  docker run -p 127.0.0.1:8501:8501 -v {shlex.quote(f'{base.resolve()}:{inside}')} "
        f"tensorflow/serving --model_config_file={inside}/{MODELS_FILE} --enable_batching "
        f"--batching_parameters_file={inside}/{BATCHING_FILE} "
        f"--rest_api_timeout_in_ms={1000 * rest.TIMEOUT}\n"
        "Ask it:\n"
        f"  {body} | curl -d @- {address}:predict\n"
        f"  python -m yolo_rs.detect --model={address} IMAGE"
    )
