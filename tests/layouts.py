"""Writes the same objects in each layout. An object is a class name and the corners of a shape."""

import json
import math

import numpy as np
import pyogrio
import shapely
from helpers import UTM, geotiff, picture, write

SIZE = (200, 100)
CLASSES = ["car", "van", "bus"]  # VisDrone has these.


def box(points):
    return [*np.min(points, axis=0).tolist(), *np.max(points, axis=0).tolist()]


def xywh(points):
    x1, y1, x2, y2 = box(points)
    return [x1, y1, x2 - x1, y2 - y1]


def rectangle(points):
    """The centre, sides and clockwise degrees of four corners."""
    (x, y), along, across = np.mean(points, axis=0), points[1] - points[0], points[2] - points[1]
    return x, y, math.hypot(*along), math.hypot(*across), math.degrees(math.atan2(*along[::-1]))


def unturned(points):
    x, y, width, height, degrees = rectangle(points)
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2, degrees


def words(values, between=" "):
    return between.join(map(str, np.ravel(values).tolist()))


def per_image(ending, line, start="", end=""):
    def save(folder, images):
        for name, objects in images.items():
            lines = "".join(line(*item) + "\n" for item in objects)
            write(folder / "labels" / f"{name}.{ending}", start + lines + end)
        write(folder / "classes.txt", "\n".join(CLASSES))

    return save


def voc(shape):
    def line(name, points):
        return f"<object><name>{name}</name>{shape(points)}</object>"

    return per_image("xml", line, "<annotation>", "</annotation>")


def tags(parent, names, values):
    inner = "".join(f"<{n}>{v}</{n}>" for n, v in zip(names.split(), values, strict=False))
    return f"<{parent}>{inner}</{parent}>"


def coco(fields):
    def save(folder, images):
        content = {
            "images": [{"id": i, "file_name": f"{name}.png"} for i, name in enumerate(images)],
            "categories": [{"id": 3 * i + 1, "name": name} for i, name in enumerate(CLASSES)],
            "annotations": [
                {"image_id": i, "category_id": 3 * CLASSES.index(name) + 1} | fields(points)
                for i, objects in enumerate(images.values())
                for name, points in objects
            ],
        }
        write(folder / "labels.json", json.dumps(content))

    return save


def table(header, cells, ending="png"):
    def save(folder, images):
        rows = [
            f"{i}.{ending},{n},{cells(p)}\n" for i, objects in images.items() for n, p in objects
        ]
        write(folder / "labels.csv", f"image,label,{header}\n" + "".join(rows))

    return save


def labelme(folder, images):
    for image, objects in images.items():
        shapes = [{"label": n, "points": p.tolist(), "shape_type": "polygon"} for n, p in objects]
        content = {"shapes": shapes, "imagePath": f"..\\images\\{image}.png"}
        write(folder / "labels" / f"{image}.json", json.dumps(content))


def cvat(folder, images):
    form = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}" rotation="{}"/>'
    items = (
        f'<image name="{image}.png">'
        + "".join(form.format(n, *unturned(p)) for n, p in objects)
        + "</image>"
        for image, objects in images.items()
    )
    write(folder / "annotations.xml", f"<annotations>{''.join(items)}</annotations>")


def on_ground(points):
    return shapely.Polygon([UTM * tuple(point) for point in points])


def features(ending):
    """Every image shows the same ground, so only the field `image` tells whose a feature is."""

    def save(folder, images):
        rows = [
            (on_ground(p).wkb, n, f"{i}.tif") for i, objects in images.items() for n, p in objects
        ]
        shapes, *fields = (np.array(column, object) for column in zip(*rows, strict=True))
        path, options = (
            str(folder / f"labels.{ending}"),
            {"crs": "EPSG:32633", "geometry_type": "Polygon"},
        )
        pyogrio.raw.write(path, shapes, fields, ["label", "image"], **options)

    return save


def _yolo_box(name, points):
    x, y, width, height = xywh(points)
    shares = np.divide([x + width / 2, y + height / 2, width, height], SIZE * 2)
    return f"{CLASSES.index(name)} {words(shares)}"


_VISDRONE = {"car": 4, "van": 5, "bus": 9}
_ROTATION = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"
# For each: how to write it, and whether it keeps the outline.
WRITERS = {
    "yolo": (per_image("txt", _yolo_box), False),
    "yolo oriented": (per_image("txt", lambda n, p: f"{CLASSES.index(n)} {words(p / SIZE)}"), True),
    "dota": (per_image("txt", lambda n, p: f"{words(p)} {n} 0"), True),
    "visdrone": (
        per_image("txt", lambda n, p: f"{words(xywh(p), ',')},1,{_VISDRONE[n]},0,0"),
        False,
    ),
    "voc": (voc(lambda p: tags("bndbox", "xmin ymin xmax ymax", box(p))), False),
    "voc from cvat": (
        voc(
            lambda p: (
                tags("bndbox", "xmin ymin xmax ymax", unturned(p))
                + _ROTATION.format(unturned(p)[4])
            )
        ),
        True,
    ),
    "voc from rolabelimg": (
        voc(
            lambda p: tags(
                "robndbox", "cx cy w h angle", [*rectangle(p)[:4], math.radians(rectangle(p)[4])]
            )
        ),
        True,
    ),
    "coco": (coco(lambda p: {"bbox": xywh(p)}), False),
    "coco polygons": (coco(lambda p: {"segmentation": [p.ravel().tolist()]}), True),
    "coco from cvat": (
        coco(
            lambda p: {
                "bbox": [*unturned(p)[:2], *rectangle(p)[2:4]],
                "attributes": {"rotation": rectangle(p)[4]},
            }
        ),
        True,
    ),
    "csv": (table("xmin,ymin,xmax,ymax", lambda p: words(box(p), ",")), False),
    "csv corners": (table("x1,y1,x2,y2,x3,y3,x4,y4", lambda p: words(p, ",")), True),
    "csv wkt": (table("WKT", lambda p: f'"{shapely.Polygon(p).wkt}"'), True),
    "labelme": (labelme, True),
    "cvat": (cvat, True),
    "vector wkt": (table("geometry", lambda p: f'"{on_ground(p).wkt}"', "tif"), True),
    "vector geojson": (features("geojson"), True),
    "vector gpkg": (features("gpkg"), True),
    "vector shp": (features("shp"), True),
    "nwpu": (
        per_image(
            "txt", lambda n, p: "({},{}),({},{}),".format(*box(p)) + str(CLASSES.index(n) + 1)
        ),
        False,
    ),
}


def ucas(folder, images):
    """The folder is the class, so each image has only its first object's."""
    for image, objects in images.items():
        lines = (f"{words(p)} 0 {words(xywh(p))}\n" for _, p in objects)
        write(folder / objects[0][0] / f"{image}.txt", "".join(lines))
        (folder / f"images/{image}.png").rename(folder / objects[0][0] / f"{image}.png")


WRITERS["ucas"] = ucas, True


def save(layout, folder, images):
    for name in images:
        if layout.startswith("vector"):
            geotiff(folder / f"images/{name}.tif", np.full((*SIZE[::-1], 3), 90, np.uint8))
        else:
            picture(folder / f"images/{name}.png", SIZE)
    WRITERS[layout][0](folder, images)
