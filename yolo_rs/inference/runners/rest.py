"""Asks a running TF Serving, through its REST interface."""

import base64
import http.client
import json
import re
import urllib.error
import urllib.request
from typing import Any

import cv2
import numpy as np

from yolo_rs.boxes import Array
from yolo_rs.errors import UserError
from yolo_rs.inference.runners import Kept, from_signature, in_batches
from yolo_rs.runs import ModelInfo

# Seconds. A full network on a small CPU needs several for a batch.
INFO_TIMEOUT, TIMEOUT = 15, 120
_ADDRESS = re.compile(r"https?://[^/\s@]+(/\S*)?/v1/models/[^/\s:]+(/(versions|labels)/[^/\s:]+)?")


class RestRunner:
    def __init__(self, address: str) -> None:
        self._address = address.rstrip("/").removesuffix(":predict").removesuffix("/metadata")
        if not _ADDRESS.fullmatch(self._address):
            raise UserError("--model is no model's address: write http://HOST:8501/v1/models/NAME.")
        answer = self._predict("serving_info", [""], INFO_TIMEOUT)
        # A signature's only output comes without its name.
        self.info = ModelInfo.parse(answer[0], self._address)

    def _predict(self, signature: str, inputs: list[Any], timeout: float) -> Any:
        body = json.dumps({"signature_name": signature, "inputs": inputs}).encode()
        request = urllib.request.Request(
            f"{self._address}:predict", body, {"Content-Type": "application/json"}
        )
        try:
            with urllib.request.urlopen(request, timeout=timeout) as response:
                return json.load(response)["outputs"]
        except urllib.error.HTTPError as error:
            said = error.read(2000).decode(errors="replace").strip()
            if match := re.fullmatch(r'\{\s*"error"\s*:\s*(".*")\s*\}', said, re.DOTALL):
                said = json.loads(match[1], strict=False)
            hint = " Export the model again with this yolo_rs." if "serving_info" in said else ""
            raise UserError(f"{self._address} answered {error.code}: {said}{hint}") from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise UserError(
                f"{self._address} did not answer ({cause}): check that the server runs there."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self._address} does not answer as TF Serving does.") from None

    def _send(self, images: Array) -> dict[str, Any]:
        if not self.info.takes_files:
            return self._predict("serving_pixels", images.tolist(), TIMEOUT)
        # The squares go as PNG, so that the network gets the very pixels that a local one would.
        files = (cv2.imencode(".png", image[..., ::-1])[1].tobytes() for image in images)
        inputs = [{"b64": base64.b64encode(file).decode()} for file in files]
        return self._predict("serving_default", inputs, TIMEOUT)

    def __call__(self, images: Array, score: float) -> list[Kept]:
        results = []
        for batch in in_batches(images):
            outputs = self._send(batch)
            names = ("boxes", "scores", "classes", "truncated")
            results += from_signature({name: np.array(outputs[name]) for name in names}, score)
        return results
