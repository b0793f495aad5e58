"""Small data sets and shortcuts for the tests."""

import importlib
import itertools
import json
import os

import cv2
import numpy as np
import rasterio
from PIL import Image
from rasterio.warp import transform_geom

from yolo_rs import onednn
from yolo_rs.datasets.record import Record
from yolo_rs.imagery import sources
from yolo_rs.imagery.bands import Bands
from yolo_rs.inference.detections import Detections

# The names test that users' text stays text wherever it goes.
SHAPE_CLASSES = ("=1+1", "<b>$\\x$")
UNAUGMENTED = {"flips": "none", "zoom": 1, "jitter": 0, "mosaic": 0}
UNAUGMENTED |= {"hue": 0, "saturation": 1, "exposure": 1}
SMALL = {"width": 0.125, "image_size": 96, "anchors": "auto", "batch_size": 8, "micro_batch": 8}
SMALL |= {"precision": "float32", **UNAUGMENTED}
TINY = {"config": "rsod_yolov3_tiny", "learning_rate": 0.003, **SMALL}

UTM = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 6_000_000)

_seeds = itertools.count()


def flags(**settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def command(name, *arguments, **settings):
    """Runs a command in this process, and returns its exit status."""
    main = importlib.import_module(f"yolo_rs.{name}").main
    return main([*flags(**settings), *map(str, arguments)])


def users_environment():
    """For a process that is to choose its own kernels, and not inherit this one's choice."""
    return {name: value for name, value in os.environ.items() if name != onednn.SWITCH}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(path, size=(200, 100), **options):
    """An image that equals no other."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(next(_seeds)).integers(0, 255, (size[1], size[0], 3), np.uint8)
    Image.fromarray(pixels).save(path, **options)
    return path


def letterbox(image, size):
    view, place = sources.open_image(image, Bands()).letterbox(size)
    return view.pixels, place


def geotiff(path, values, transform=UTM, crs="EPSG:32633", roles=None, **options):
    """`values` is [height, width] or [height, width, bands]."""
    values = np.moveaxis(np.atleast_3d(values), 2, 0)
    count, height, width = values.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    shape = {"width": width, "height": height, "count": count, "dtype": values.dtype}
    options.setdefault("photometric", "minisblack")
    with rasterio.open(
        path, "w", "GTiff", crs=crs, transform=transform, **shape, **options
    ) as file:
        if roles:
            file.colorinterp = [rasterio.enums.ColorInterp[role] for role in roles]
        file.write(values)
    return path


def geojson(path, boxes, transform=UTM, crs="EPSG:32633", to=None, **fields):
    """Boxes in a scene's pixels as features, in its CRS or in another."""
    features = []
    for i, (x1, y1, x2, y2) in enumerate(np.array(boxes).tolist()):
        ring = [transform * xy for xy in [(x1, y1), (x2, y1), (x2, y2), (x1, y2), (x1, y1)]]
        shape = transform_geom(crs, to or crs, {"type": "Polygon", "coordinates": [ring]})
        properties = {name: values[i] for name, values in fields.items()}
        features.append({"type": "Feature", "geometry": shape, "properties": properties})
    named = {"type": "name", "properties": {"name": to or crs}}
    return write(
        path, json.dumps({"type": "FeatureCollection", "crs": named, "features": features})
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def voc(*objects, size=(200, 100), more=""):
    items = "".join(
        f"<object><name>{name}</name>{more}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in objects
    )
    return (
        "<annotation><filename>stale.jpg</filename>\n"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{items}</annotation>"
    )


def voc_image(path, *objects):
    write(path.with_suffix(".xml"), voc(*objects))
    return picture(path)


def write_shapes(folder):
    random = np.random.default_rng(0)
    for i in range(8):
        width, height = (192, 150) if i % 2 else (160, 192)
        image, lines = random.integers(20, 70, (height, width, 3), np.uint8), []
        for kind, (x, y) in enumerate(random.permutation([(0.27, 0.27), (0.73, 0.73)])):
            x, y = (np.array([x * width, y * height]) + random.integers(-8, 8, 2)).astype(int)
            half = int(random.integers(16, 30))
            if kind:
                cv2.circle(image, (x, y), half, (60, 220, 255), -1)
            else:
                cv2.rectangle(image, (x - half, y - half), (x + half, y + half), (255, 90, 60), -1)
            lines.append(f"{kind} {x / width} {y / height} {2 * half / width} {2 * half / height}")
        write(folder / f"labels/{i}.txt", "\n".join(lines))
        (folder / "images").mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / f"images/{i}.png")
    write(
        folder / "data.yaml",
        "train: images\nval: images\nnames: ['{}', '{}']".format(*SHAPE_CLASSES),
    )
    return folder


def listed(dataset):
    """Each image's boxes as (class name, xmin, ymin, xmax, ymax), to a hundredth of a pixel."""
    return {
        record.name: [
            (dataset.classes[index], *(round(value, 2) for value in box))
            for index, box in zip(record.classes, record.boxes.tolist(), strict=True)
        ]
        for record in dataset.records
    }


def counts(dataset):
    return {kind: files.total() for kind, files in dataset.notes.items()}


def record(boxes, classes=None, kinds=None, name="a.jpg", size=(1000, 1000), digest=None, image=""):
    boxes, zeros = np.array(boxes, np.float32).reshape(-1, 4), [0] * len(boxes)
    classes, kinds = (np.array(zeros if v is None else v, np.int32) for v in (classes, kinds))
    return Record(name, str(image), size, digest or name, boxes, classes, kinds)


def detections(boxes, scores, classes=None, names=("a",)):
    classes = np.array([0] * len(boxes) if classes is None else classes, int)
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return Detections(boxes, np.array(scores, np.float32), classes, names, (1000, 1000))


def lattice(count, side=10, pitch=12, columns=32):
    """Boxes in rows that do not touch."""
    corners = np.stack(np.divmod(np.arange(count), columns)[::-1], axis=1) * pitch
    return np.hstack([corners, corners + side]).astype(np.float32)
