"""Each layout, as it is shipped and as people really save it."""

import json

import pytest
from helpers import counts, listed, picture, voc, voc_image, write

from yolo_rs.config import DataConfig
from yolo_rs.datasets import load_dataset, splits
from yolo_rs.datasets.record import CROWD, DIFFICULT, NORMAL
from yolo_rs.errors import UserError

SHIP = ("ship", 20, 10, 60, 50)
YOLO_LINE = "1 0.2 0.3 0.2 0.4"
CSV_HEADER = "image,label,xmin,ymin,xmax,ymax\n"


def names(dataset, split):
    return [record.name for record in dataset.splits[split]]


def yolo(folder, line=YOLO_LINE, description="names: [car, ship]"):
    picture(folder / "images/a.jpg")
    write(folder / "labels/a.txt", line)
    write(folder / "data.yaml", description)
    return folder


@pytest.mark.parametrize(
    "content",
    [
        YOLO_LINE,
        f"\ufeff{YOLO_LINE}\r\n\r\n",
        "\n1\t0.2\t0.3\t0.2\t0.4  \n",
        "1.0 2.0e-01 0.3 .2 0.4",
        "1.000000000000000000e+00 2.0e-01 3.0e-01 2.0e-01 4.0e-01",
        "1 0.1 0.3 0.2 0.1 0.3 0.3 0.2 0.5",
    ],
)
def test_yolo_lines_as_people_save_them(content, tmp_path):
    assert listed(load_dataset(yolo(tmp_path, content))) == {"images/a.jpg": [SHIP]}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 40 30 40 40", "pixels"),
        ("2 0.2 0.3 0.2 0.4", "class 2"),
        ("1 0.2 0.3 0.2", "4 values"),
        ("1 0,2 0,3 0,2 0,4", "decimal points"),
        ("#N/A 0.2 0.3 0.2 0.4", "numbers"),
        ("1 nan 0.3 0.2 0.4", "numbers"),
    ],
)
def test_a_bad_yolo_line_is_named(line, cause, tmp_path):
    with pytest.raises(UserError, match=rf"a\.txt, line 3: .*{cause}"):
        load_dataset(yolo(tmp_path, f"{YOLO_LINE}\n\n{line}"))


@pytest.mark.parametrize(
    "description",
    [
        "train: images\nnames: {0: no, 1: ship}",
        "train: ../images\ntest: ../test/images\nnames: [no, ship]",
        "path: /home/somebody/set\ntrain: [C:\\set\\images]\nnames:\n- no\n- ship",
    ],
)
def test_data_yaml_forms(description, tmp_path):
    dataset = load_dataset(yolo(tmp_path / "set", description=description) / "data.yaml")
    assert dataset.classes == ("no", "ship") and names(dataset, "train") == ["images/a.jpg"]


def test_data_yaml_may_point_elsewhere(tmp_path):
    yolo(tmp_path / "set")
    index = write(tmp_path / "configs/my.yaml", "path: ../set\ntrain: images\nnames: [car, ship]")
    assert listed(load_dataset(index)) == {"../set/images/a.jpg": [SHIP]}


def test_yaml_runs_and_fetches_nothing(tmp_path):
    proof = tmp_path / "ran"
    more = f"download: touch {proof}\nx: !!python/object/apply:os.system [touch {proof}]\n"
    assert load_dataset(yolo(tmp_path, description=more + "names: [car, ship]")).boxes_read == 1
    assert not proof.exists()


def test_darknet_lists_and_names(tmp_path):
    for name in "ab":
        picture(tmp_path / f"obj/{name}.jpg")
        write(tmp_path / f"obj/{name}.txt", YOLO_LINE)
    write(tmp_path / "obj.names", "car\r\nship\r\n")
    write(tmp_path / "train.txt", "data/obj/a.jpg\n")
    write(tmp_path / "valid.txt", "D:\\darknet\\data\\obj\\b.jpg\n")
    dataset = load_dataset(tmp_path)
    assert listed(dataset) == {"obj/a.jpg": [SHIP], "obj/b.jpg": [SHIP]}
    assert (names(dataset, "train"), names(dataset, "val")) == (["obj/a.jpg"], ["obj/b.jpg"])


def test_odd_names_are_read_and_strays_left_alone(tmp_path):
    folder = tmp_path / "données 机场"
    picture(folder / "IMG_01.JPG")
    write(folder / "IMG_01.xml", voc(SHIP))
    voc_image(folder / "a.b.jpg", SHIP)
    for stray in ("classes.txt", "Thumbs.db", "._a.jpg", "._IMG_01.xml", "a.b.jpg.aux.xml"):
        write(folder / stray, b"\x00\xff ship")
    dataset = load_dataset(folder)
    assert listed(dataset) == {"IMG_01.JPG": [SHIP], "a.b.jpg": [SHIP]} and not counts(dataset)


@pytest.mark.parametrize("size", [(0, 0), (20, 20), ("", "")])
def test_voc_trusts_the_image_over_its_stated_size(size, tmp_path):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "a.xml", "\ufeff" + voc(("ship", " 20.5 ", 10, "1.5e+02", 50), size=size))
    dataset = load_dataset(tmp_path)
    assert listed(dataset) == {"a.jpg": [("ship", 20.5, 10, 150, 50)]}
    assert counts(dataset) == {"wrong_size": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (voc(SHIP, ("ship", "left", 1, 2, 3)), "line 4"),
        (voc(SHIP)[:-5], "line 4"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "a.jpg">]>' + voc(("&e;", 1, 2, 3, 4)), "entities"),
    ],
)
def test_bad_xml_is_named(content, cause, tmp_path):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "a.xml", content)
    with pytest.raises(UserError, match=rf"a\.xml.*{cause}"):
        load_dataset(tmp_path)


def test_rsod_as_shipped(tmp_path):
    for name in ("aircraft", "oiltank"):
        picture(tmp_path / name / f"JPEGImages/{name}_1.jpg")
        write(tmp_path / name / f"Annotation/xml/{name}_1.xml", voc((name, 1, 2, 30, 40)))
        write(
            tmp_path / name / f"Annotation/labels/{name}_1.txt",
            f"{name}_1.jpg\t{name}\t1\t2\t30\t40",
        )
    dataset = load_dataset(tmp_path)
    assert (dataset.format, dataset.classes, dataset.boxes_read) == (
        "voc",
        ("aircraft", "oiltank"),
        2,
    )


def test_dior_as_shipped(tmp_path):
    for number, split, part in (
        (1, "train", "trainval"),
        (2, "val", "trainval"),
        (3, "test", "test"),
    ):
        picture(tmp_path / f"JPEGImages-{part}/0000{number}.jpg")
        write(tmp_path / f"Annotations/Horizontal Bounding Boxes/0000{number}.xml", voc(SHIP))
        oriented = "<annotation><object><name>ship</name><robndbox/></object></annotation>"
        write(tmp_path / f"Annotations/Oriented Bounding Boxes/0000{number}.xml", oriented)
        write(tmp_path / f"ImageSets/Main/{split}.txt", f"0000{number}\r\n")
    config = DataConfig(data=str(tmp_path), train_split="trainval", val_split="test")
    split = splits.choose(load_dataset(config), config)
    assert len(split.train) == 2 and [r.name for r in split.val] == ["JPEGImages-test/00003.jpg"]


def test_nwpu_with_its_negative_images(tmp_path):
    for name in ("001", "002"):
        picture(tmp_path / f"positive image set/{name}.jpg")
        write(tmp_path / f"ground truth/{name}.txt", "( 20, 10),( 60, 50),2 \r\n\r\n")
    picture(tmp_path / "negative image set/001.jpg")
    write(
        tmp_path / "readme.txt",
        "(x1,y1),(x2,y2),a\nwhere a is the class".encode("gbk") + b"\xb0\xa1",
    )
    write(tmp_path / "train.txt", "001")
    write(tmp_path / "val.txt", "002")
    dataset = load_dataset(tmp_path)
    assert listed(dataset)["positive image set/001.jpg"] == [SHIP]
    train = splits.choose(dataset, DataConfig()).train
    assert [(r.name[:3], len(r.boxes)) for r in train] == [("pos", 1), ("neg", 0)]


def test_ucas_keeps_images_of_one_name_apart(tmp_path):
    for name, x in (("CAR", 20), ("PLANE", 30)):
        picture(tmp_path / name / "P0001.png")
        write(tmp_path / name / "P0001.txt", "5\t" * 9 + f"{x}\t1.0e+01\t40\t40\t\n")
    picture(tmp_path / "Neg/P0001.png")
    assert listed(load_dataset(tmp_path)) == {
        "CAR/P0001.png": [("car", 20, 10, 60, 50)],
        "PLANE/P0001.png": [("plane", 30, 10, 70, 50)],
        "Neg/P0001.png": [],
    }


def test_dota_gives_enclosing_boxes(tmp_path):
    picture(tmp_path / "val/images/a.png")
    lines = "imagesource:x\ngsd:null\n20 30 40 10 60 30 40 50 ship 1\n1 1 9 1 9 9 1 9 small-vehicle"
    write(tmp_path / "val/labelTxt/a.txt", lines)
    dataset = load_dataset(tmp_path)
    assert listed(dataset) == {"val/images/a.png": [SHIP, ("small-vehicle", 1, 1, 9, 9)]}
    assert dataset.splits["val"][0].kinds.tolist() == [DIFFICULT, NORMAL]


def coco(number, crowd=0, image_id=7):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}],
            "categories": [{"id": 1, "name": "car"}, {"id": number, "name": "ship"}],
            "annotations": [
                {
                    "image_id": image_id,
                    "category_id": number,
                    "bbox": [20, 10, 40, 40],
                    "iscrowd": crowd,
                }
            ],
        }
    )


def test_coco_names_decide(tmp_path):
    for split, number, crowd in (("train", 90, 0), ("val", 3, 1)):
        picture(tmp_path / f"{split}2017/a.jpg")
        write(tmp_path / f"annotations/instances_{split}2017.json", coco(number, crowd))
    dataset = load_dataset(tmp_path)
    assert listed(dataset) == {"train2017/a.jpg": [SHIP], "val2017/a.jpg": [SHIP]}
    assert dataset.classes == ("car", "ship") and dataset.splits["val"][0].kinds.tolist() == [CROWD]


def test_cocos_ignore_means_difficult(tmp_path):
    picture(tmp_path / "a.jpg")
    content = json.loads(coco(2))
    content["annotations"][0]["ignore"] = 1
    dataset = load_dataset(write(tmp_path / "labels.json", json.dumps(content)))
    assert dataset.records[0].kinds.tolist() == [DIFFICULT]


def test_a_coco_annotation_without_its_image_is_named(tmp_path):
    with pytest.raises(UserError, match="annotation 1.*8"):
        load_dataset(write(tmp_path / "labels.json", coco(2, image_id=8)))


@pytest.mark.parametrize(
    "content",
    [
        CSV_HEADER + "a.jpg,ship,20.5,10,60,50",
        "\ufeffImage;Label;XMin;YMin;XMax;YMax\r\na.jpg;ship;20,5;10;60;50\r\n;;;;;\r\n",
        "Survey\n\nymax\tx_max\tClass\tFile Name\tymin\txmin\n\n50\t60\tship\ta.jpg\t10\t20.5",
        'sep=,\nfilename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,200,100,ship,"20,5",10,60,50',
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image\nship, 20.5, 10, 39.5, 40, a.jpg",
    ],
)
def test_csv_as_spreadsheets_save_it(content, tmp_path):
    picture(tmp_path / "images/a.jpg")
    write(tmp_path / "labels.csv", content)
    assert listed(load_dataset(tmp_path)) == {"images/a.jpg": [("ship", 20.5, 10, 60, 50)]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV_HEADER + "a.jpg,ship,20,5,10,60,50", "line 2: more cells"),
        (CSV_HEADER + "\na.jpg,ship,20,,60,50", "line 3: ymin is empty"),
        (CSV_HEADER.replace(",", ";") + "a.jpg;ship;20;10;1.060;50", "line 2: 1.060 may be"),
        (CSV_HEADER + "a.jpg,ship,0.1,0.1,0.3,0.5", "shares of the image"),
        ("a.jpg,ship,20,10,60,50", "no header"),
        (CSV_HEADER.replace("label", "Species") + "a.jpg,ship,20,10,60,50", "if Species holds"),
        (CSV_HEADER.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unclear_csv_is_refused_with_the_cause(content, cause, tmp_path):
    picture(tmp_path / "a.jpg")
    with pytest.raises(UserError, match=cause):
        load_dataset(write(tmp_path / "labels.csv", content))


def test_two_layouts_are_both_named_and_format_decides(tmp_path):
    write(yolo(tmp_path) / "xml/a.xml", voc(("boat", 1, 2, 30, 40)))
    with pytest.raises(UserError, match="--format=yolo or --format=voc"):
        load_dataset(tmp_path)
    assert load_dataset(DataConfig(data=str(tmp_path), format="voc")).classes == ("boat",)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "ship 0.2 0.3 0.2 0.4", "line 1"),
        ("a.txt", YOLO_LINE.encode("utf-16"), "not UTF-8"),
        ("boxes.csv", "image,label,x,y,w,h", "no header"),
    ],
)
def test_labels_that_fit_no_layout_get_their_cause(name, content, cause, tmp_path):
    picture(tmp_path / "a.jpg")
    write(tmp_path / name, content)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        load_dataset(tmp_path)


def test_no_labels_says_where_it_looked(tmp_path):
    picture(tmp_path / "a.jpg")
    with pytest.raises(UserError, match=f"No labels found in {tmp_path}"):
        load_dataset(tmp_path)


def test_a_coco_split_of_only_background_images_is_read(tmp_path):
    for split, boxes in (("train", [[5, 5, 20, 20]]), ("val", [])):
        picture(tmp_path / f"{split}.jpg")
        content = {
            "images": [{"id": 1, "file_name": f"{split}.jpg"}],
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": box} for box in boxes],
            "categories": [{"id": 1, "name": "ship"}],
        }
        (tmp_path / f"{split}.json").write_text(json.dumps(content))
    assert [len(record.boxes) for record in load_dataset(tmp_path).splits["val"]] == [0]
