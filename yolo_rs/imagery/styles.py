"""Styles in QGIS's QML, which it reads from a table of a GeoPackage."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from yolo_rs.geometry import Array

TABLE = "layer_styles"


def _symbol(symbols: Element, colour: str, kind: str) -> None:
    """A dot, or an outline that leaves the imagery to be seen."""
    is_point = kind == "Point"
    symbol = SubElement(
        symbols, "symbol", name=str(len(symbols)), type="marker" if is_point else "fill"
    )
    layer = SubElement(symbol, "layer", {"class": "SimpleMarker" if is_point else "SimpleFill"})
    dot = {"name": "circle", "color": colour, "size": "2"}
    outline = {"style": "no", "color": colour, "outline_color": colour, "outline_width": "0.5"}
    options = SubElement(layer, "Option", type="Map")
    for name, value in (dot if is_point else outline).items():
        SubElement(options, "Option", name=name, value=value, type="QString")


def _document() -> Element:
    return Element("qgis", version="3.28.0", styleCategories="Symbology|Fields|Forms")


def plain(colour: str) -> str:
    root = _document()
    _symbol(SubElement(SubElement(root, "renderer-v2", type="singleSymbol"), "symbols"), colour, "")
    return tostring(root, "unicode")


def by_field(field: str, values: Sequence[str], colours: Sequence[str], kind: str) -> str:
    """A colour for each value, and grey for any other. An editor picks the value from a list."""
    root = _document()
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=field)
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for i, value in enumerate([*values, ""]):
        SubElement(
            categories,
            "category",
            value=value,
            label=value or "other",
            symbol=str(i),
            render="true",
        )
        _symbol(symbols, colours[i % len(colours)] if value else "#999999", kind)
    form = SubElement(SubElement(root, "fieldConfiguration"), "field", name=field)
    config = SubElement(SubElement(form, "editWidget", type="UniqueValues"), "config")
    SubElement(
        SubElement(config, "Option", type="Map"),
        "Option",
        name="Editable",
        value="true",
        type="bool",
    )
    if len(values) == 1:
        quoted = values[0].replace("\\", "\\\\").replace("'", "''")
        SubElement(SubElement(root, "defaults"), "default", field=field, expression=f"'{quoted}'")
    return tostring(root, "unicode")


def rows(styles: dict[str, str]) -> dict[str, Array]:
    """The table's columns, from the style of each layer."""
    same = dict.fromkeys(
        ("f_table_catalog", "f_table_schema", "styleSLD", "description", "owner", "ui"), ""
    )
    columns = {
        name: [value] * len(styles)
        for name, value in (same | {"f_geometry_column": "geom"}).items()
    }
    columns |= {"f_table_name": [*styles], "styleName": [*styles], "styleQML": [*styles.values()]}
    arrays = {name: np.array(values, object) for name, values in columns.items()}
    never = np.full(len(styles), "NaT", "datetime64[ms]")
    return arrays | {"useAsDefault": np.ones(len(styles), bool), "update_time": never}
