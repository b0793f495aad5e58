import keras
import numpy as np
import pytest
import tensorflow as tf

from yolo_rs.architectures import NETWORKS, Network
from yolo_rs.config import load_config
from yolo_rs.networks import backbones, build, build_network, folding, layers, weights
from yolo_rs.networks.blocks import convolutions
from yolo_rs.spec import Part

FAMILIES = ["rsod_dense", "dior_vehicle_b3", "rsod_yolov3_tiny", "rsod_yolov2"]


@pytest.mark.parametrize(
    ("preset", "classes", "parameters"),
    [
        ("rsod_yolov3", 4, 61_592_497),
        ("rsod_dense1", 4, 61_608_369),
        ("rsod_dense2", 4, 61_665_201),
        ("rsod_dense12", 4, 61_681_073),
        ("rsod_dense12_scale4", 4, 61_945_164),
        ("rsod_dense12_res3", 4, 62_421_425),
        ("rsod_dense", 4, 62_714_700),
        ("dior_vehicle_yolov4", 1, 64_003_990),
        ("dior_vehicle_a0", 1, 64_360_342),
        ("dior_vehicle_a1", 1, 64_360_342),
        ("dior_vehicle_a2", 1, 64_360_342),
        ("dior_vehicle_b1", 1, 64_343_958),
        ("dior_vehicle_b2", 1, 64_434_582),
        ("dior_vehicle_b3", 1, 64_434_582),
    ],
)
def test_parameters_of_the_papers_networks(preset, classes, parameters):
    assert build_network(preset, classes).count_params() == parameters


@pytest.mark.parametrize(
    ("preset", "parameters", "gflop"),
    [
        ("yolov2", 50_983_561, 29.5),
        ("yolov3_tiny", 8_858_734, 5.6),
        ("yolov3", 62_001_757, 65.9),
        ("yolov4", 64_429_405, 60.1),
    ],
)
def test_size_of_the_stock_networks(preset, parameters, gflop):
    model = build_network(load_config(preset, image_size=416), 80)
    assert (model.count_params(), round(build.gflop(model), 1)) == (parameters, gflop)


def blocks(model, prefix):
    """Kernel size, filters and output side of each convolution whose name starts so."""
    return [
        (conv.kernel_size[0], conv.filters, conv.output.shape[1])
        for conv in convolutions(model)
        if conv.name.startswith(prefix)
    ]


def stage(filters, side, units):
    return [(3, filters, side), *[(1, filters // 2, side), (3, filters, side)] * units]


def test_table_1():
    table = [(3, 32, 416), *stage(64, 208, 1), *stage(128, 104, 2), *stage(256, 52, 8)]
    table += [*stage(512, 26, 8), *stage(1024, 13, 4)]
    assert blocks(build_network("rsod_yolov3", 4), ("stem", "stage")) == table


def test_tables_2_and_3():
    model = build_network("rsod_dense", 4)
    table = [(3, 32, 416), *stage(64, 208, 1), *stage(128, 104, 2)]
    table += [*stage(256, 52, 4), *[(1, 32, 52), (3, 64, 52)] * 4]
    table += [*stage(512, 26, 4), *[(1, 64, 26), (3, 128, 26)] * 4, *stage(1024, 13, 4)]
    assert blocks(model, ("stem", "stage")) == table
    assert model.get_layer("stage3_dense_3").output.shape[1:] == (52, 52, 512)
    assert model.get_layer("stage4_dense_3").output.shape[1:] == (26, 26, 1024)
    for stride, filters, side in ((32, 1024, 13), (16, 512, 26), (8, 256, 52), (4, 128, 104)):
        assert blocks(model, f"head{stride}_res") == stage(filters, side, 3)[1:]


@pytest.mark.parametrize("preset", FAMILIES)
def test_odd_widths_and_sizes_build_and_fold(preset):
    config = load_config(preset, width=0.07, image_size=96)
    model, random = build_network(config, 2), np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNorm):
            layer.set_weights([random.uniform(0.5, 1.5, w.shape) for w in layer.get_weights()])
    images = random.random((2, 96, 96, 3), np.float32)
    raw = (coder := build.coder_for(config.head)).flatten(model(images))
    assert raw.shape == (2, len(coder.priors(96)), 7)
    folded = coder.flatten(folding.fold(model)(images))
    np.testing.assert_allclose(folded, raw, rtol=1e-3, atol=1e-3)


def separable_backbone(images):
    """Nothing here is named or built as the package's own backbones are."""
    x, features = images, {}
    for stride in (2, 4, 8, 16, 32):
        x = keras.layers.DepthwiseConv2D(3, 2, "same", depth_multiplier=2, name=f"d{stride}")(x)
        x = keras.layers.BatchNormalization(name=f"n{stride}")(x)
        x = keras.layers.Conv2D(8, 1, activation="relu", name=f"output_of_{stride}")(x)
        features[stride] = x = keras.layers.BatchNormalization(name=f"m{stride}")(x)
    return features


def test_a_new_backbone_is_one_file_and_one_line(tmp_path, monkeypatch):
    code = "from test_networks import separable_backbone as build\nread_weights = None"
    (tmp_path / "separable.py").write_text(code)
    monkeypatch.setattr(backbones, "__path__", [*backbones.__path__, str(tmp_path)])
    monkeypatch.setitem(NETWORKS, "new", Network(Part("separable"), Part("fpn"), (8, 16, 32)))
    config = load_config("fast", network="new", width=0.1, image_size=64)
    model, other, random = (
        build_network(config, 2),
        build_network(config, 2),
        np.random.default_rng(0),
    )
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.set_weights([random.uniform(0.5, 1.5, w.shape) for w in layer.get_weights()])
    assert len(build.pretrained_layers(model)) == 20 and len(build.output_layers(model)) == 3
    assert not weights.transfer(weights.get_arrays(model), other).fresh
    images = random.random((1, 64, 64, 3), np.float32)
    for ours, theirs in zip(model(images), folding.for_export(other)(images), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-4)


def value_and_gradients(layer, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, training=True)
        loss = tf.reduce_sum(tf.sin(y))
    return [y, *tape.gradient(loss, [x, *layer.trainable_variables]), *layer.weights]


@pytest.mark.parametrize(
    ("ours", "stock"),
    [
        (layers.BatchNorm, keras.layers.BatchNormalization),
        (layers.Mish, lambda: keras.layers.Activation("mish")),
    ],
)
def test_fast_layers_equal_stock_keras(ours, stock):
    x = np.random.default_rng(0).normal(1, 3, (2, 3, 3, 16)).astype(np.float32)
    x[0, 0, 0, :2] = 100, -100
    results = [value_and_gradients(make(), tf.constant(x)) for make in (ours, stock)]
    for a, b in zip(*results, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-4, atol=1e-4)
