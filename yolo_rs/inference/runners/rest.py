"""Asks a running TF Serving, through its REST interface."""

import base64
import http.client
import json
import re
import time
import urllib.error
import urllib.request
from typing import Any

import cv2
import numpy as np

from yolo_rs import console
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.inference.runners import Kept, from_signature, in_batches
from yolo_rs.runs import parse_spec

# Seconds. A full network on a small CPU needs several for a batch.
INFO_TIMEOUT, TIMEOUT = 15, 120
# Seconds to wait before each new try, when a server that has answered before is busy or away.
WAITS = (0.5, 1, 2, 4, 8, 16)
_BUSY, _TOO_SLOW = (408, 429, 502, 503), 504
_ADDRESS = re.compile(r"https?://[^/\s@]+(/\S*)?/v1/models/[^/\s:]+(/(versions|labels)/[^/\s:]+)?")


class ServerError(UserError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # HTTP's, or None if no answer came.


def _request(url: str, body: Any, timeout: float) -> Any:
    """Posts `body`, or without one gets. Returns the answer's JSON."""
    content = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, content, {"Content-Type": "application/json"})
    address = url.removesuffix(":predict")
    try:
        with urllib.request.urlopen(request, timeout=timeout) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        said = error.read(2000).decode(errors="replace").strip()
        if match := re.fullmatch(r'\{\s*"error"\s*:\s*(".*")\s*\}', said, re.DOTALL):
            said = json.loads(match[1], strict=False)
        hint = " Export the model again with this yolo_rs." if "serving_info" in said else ""
        raise ServerError(f"{address} answered {error.code}: {said}{hint}", error.code) from None
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise ServerError(
            f"{address} did not answer ({cause}): check that the server runs there."
        ) from None
    except ValueError:
        raise _malformed(address) from None


def _malformed(address: str) -> ServerError:
    return ServerError(f"{address} does not answer as TF Serving does with a yolo_rs model.", 200)


class RestRunner:
    """It keeps to the version of the model that it first met, and stops if that one goes."""

    def __init__(self, address: str) -> None:
        self._address = address.rstrip("/").removesuffix(":predict").removesuffix("/metadata")
        if not (match := _ADDRESS.fullmatch(self._address)):
            raise UserError("--model is no model's address: write http://HOST:8501/v1/models/NAME.")
        self._waits: tuple[float, ...] = WAITS[:1]  # A wrong address should fail at once.
        self._pinned = match[3] == "versions" or (not match[3] and self._pin())
        self._description = self._describe()
        self.spec = parse_spec(self._description, self._address)
        self._waits = WAITS
        # Up to format version 2, `serving_default` took a tile as it was.
        has_tiles = json.loads(self._description)["format_version"] > 2
        self._signature = "serving_tiles" if has_tiles else "serving_default"

    def _pin(self) -> bool:
        """Puts the newest version into the address. A proxy may not pass this request on."""
        try:
            listed = _request(self._address, None, INFO_TIMEOUT)["model_version_status"]
            newest = max(int(item["version"]) for item in listed if item["state"] == "AVAILABLE")
        except (ValueError, KeyError, TypeError):
            return False
        self._address += f"/versions/{newest}"
        return True

    def _describe(self) -> str:
        # A signature's only output comes without its name.
        answer = self._predict("serving_info", [""], INFO_TIMEOUT)
        if not (isinstance(answer, list) and answer and isinstance(answer[0], str)):
            raise _malformed(self._address)
        return answer[0]

    def _predict(self, signature: str, inputs: list[Any], timeout: float) -> Any:
        body = {"signature_name": signature, "inputs": inputs}
        for wait in (*self._waits, None):
            try:
                answer = _request(f"{self._address}:predict", body, timeout)
                break
            except ServerError as error:
                passing = error.status in (None, *_BUSY) or (error.status, len(inputs)) == (
                    _TOO_SLOW,
                    1,
                )
                if wait is None or not passing:
                    raise
                if self._waits is WAITS:
                    console.say(f"{error} Trying again in {wait:g} s.")
                time.sleep(wait)
        if not (isinstance(answer, dict) and "outputs" in answer):
            raise _malformed(self._address)
        return answer["outputs"]

    def _replaced(self) -> UserError:
        return UserError(
            f"The server no longer has the version of the model that {self._address} first gave, "
            "and two versions must not be mixed: start again."
        )

    def _send(self, images: Array) -> Any:
        if not self.spec.takes_files:
            return self._predict("serving_pixels", images.tolist(), TIMEOUT)
        # The squares go as PNG, so that the network gets the very pixels that a local one would.
        files = (cv2.imencode(".png", image[..., ::-1])[1].tobytes() for image in images)
        inputs = [{"b64": base64.b64encode(file).decode()} for file in files]
        return self._predict(self._signature, inputs, TIMEOUT)

    def _checked(self, outputs: Any, count: int) -> dict[str, Array]:
        types = {"boxes": np.float32, "scores": np.float32, "classes": int, "truncated": bool}
        types |= {"corners": np.float32} if self.spec.head.shape == "oriented" else {}
        try:
            arrays: dict[str, Array] = {k: np.array(outputs[k], kind) for k, kind in types.items()}
            rows = arrays["scores"].shape[1]
            arrays["boxes"] = arrays["boxes"].reshape(count, rows, 4)
            if "corners" in arrays:
                arrays["corners"] = arrays["corners"].reshape(count, rows, 4, 2)
        except (KeyError, TypeError, ValueError, IndexError, OverflowError):
            raise _malformed(self._address) from None
        shapes = [arrays[name].shape for name in ("scores", "classes", "truncated")]
        known = (arrays["classes"] >= 0) & (arrays["classes"] < len(self.spec.classes))
        finite = all(np.isfinite(values).all() for values in arrays.values())
        if shapes != [(count, rows), (count, rows), (count,)] or not (known.all() and finite):
            raise _malformed(self._address)
        return arrays

    def _detect(self, images: Array, score: float) -> list[Kept]:
        try:
            outputs = self._send(images)
        except ServerError as error:
            if error.status == 404:
                raise self._replaced() from None
            if error.status != _TOO_SLOW or len(images) == 1:
                raise
            # By default the server gives up on a request after 30 s.
            return [
                kept for half in np.array_split(images, 2) for kept in self._detect(half, score)
            ]
        if not self._pinned and self._describe() != self._description:
            raise self._replaced()
        return from_signature(self._checked(outputs, len(images)), score)

    def __call__(self, images: Array, score: float) -> list[Kept]:
        return [kept for batch in in_batches(images) for kept in self._detect(batch, score)]
