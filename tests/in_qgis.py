"""QGIS's own Python runs this: it opens a map, corrects it as a person would, and keeps it open.

It prints what it saw as a line of JSON, and closes the map once a line comes in.
"""

import json
import sys

from qgis.core import QgsApplication, QgsGeometry, QgsRectangle, QgsVectorLayer, QgsVectorLayerUtils

application = QgsApplication([], False)
application.initQgis()
found, reviewed = (
    QgsVectorLayer(f"{sys.argv[1]}|layername={name}", name) for name in ("detections", "reviewed")
)
renderer = found.renderer()
seen = {
    "crs": found.crs().authid(),
    "by": renderer.classAttribute(),
    "colours": {
        c.value(): c.symbol().symbolLayer(0).strokeColor().name() for c in renderer.categories()
    },
}
drawn, area = json.loads(sys.argv[2])
for layer, box in ((found, drawn), (reviewed, area)):
    layer.startEditing()
    feature = QgsVectorLayerUtils.createFeature(layer, QgsGeometry.fromRect(QgsRectangle(*box)))
    if layer is found:
        feature["label"] = "red"
        layer.deleteFeature(next(layer.getFeatures("label = '=green'")).id())
    assert layer.addFeature(feature) and layer.commitChanges()
found.startEditing()
print(json.dumps(seen), flush=True)
sys.stdin.readline()
found.rollBack()
del found, reviewed, layer
application.exitQgis()
