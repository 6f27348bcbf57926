"""Each layout in which data sets are published gives the same images and labels."""

import io
import json
import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from projects import catalogue
from querybench import QuerybenchError
from querybench.core.images import Geometry
from querybench.datasets.splits import open_split
from querybench.steps.fetching import fetch_now

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), dtype=np.uint8)
PIXELS[:, 0, 0] = 255
LABELS, NAMES = [0, 0, 1, 1, 2, 2], ["ant", "big bee", "cow"]


def opened(path=None, part="test", **keys):
    known = catalogue(datasets={"d": keys | ({"path": str(path)} if path else {})})
    fetch_now(known.steps, known.dataset("d", part).inputs)
    return open_split(known.dataset("d", part).spec, part)


def assert_clean(split, pixels=PIXELS, tolerance=0.01):
    found = 255 * split.images(range(6), Geometry()).transpose(0, 2, 3, 1)
    assert np.abs(found - pixels).max() <= tolerance and split.dataset.labels.tolist() == LABELS


def save(pattern, pixels=PIXELS, **options):
    for number, (image, label) in enumerate(zip(pixels, LABELS, strict=True)):
        path = Path(pattern.format(n=number, name=NAMES[label]))
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path, **options)


def listing(head, row):
    fields = ({"n": n, "y": y, "name": NAMES[y], "hot": np.eye(3)[y]} for n, y in enumerate(LABELS))
    Path("list.csv").write_text("\n".join([head, *(row.format(**each) for each in fields)]))


@pytest.mark.parametrize(
    ("files", "head", "row", "keys"),
    [
        ("f{n}e.png", "id,breed", "f{n}e,{name}", {}),
        ("{n}.png", "label,id", "{y},{n}", {}),
        ("train/{n}.png", ",id,label", "{n},{n},{name}", {}),
        (
            "{n}a.png",
            "ImageId,URL,TrueLabel,TargetClass",
            "{n}a,http://a.invalid/1.png,{y},1",
            {},
        ),
        ("i_{n}.png", "image,Z,Y,X", "i_{n},{hot[0]},{hot[1]},{hot[2]}", {}),
        ("t/{n}.png", "Width;ClassId;Path", "32;{y};t/{n}.png", {}),
        ("{n}.png", "scan,age,dx", "{n}.png,7,{name}", {"columns": {"label": "dx"}}),
        ("a b{n}.png", "", "a b{n}.png {name}", {}),
        ("{n}.png", "", "{y} photos/{n}.png", {}),
        ("p_{n}.png", "# id class species", "p_{n} {y} 1", {"columns": {"label": 2}}),
        ("00{n}.png", "id,label", "{n},{name}", {}),
        ("{n}.png", "file,label", "C:\\data\\{n}.png,{name}", {}),
        ("{n}.png", "file,label,split\n0.png,ant,train", "{n}.png,{name},test", {}),
        ("{name}/{n}.png", "", "{name}/{n}", {}),
    ],
)
def test_lists_of_labels(here, files, head, row, keys):
    save(f"photos/{files}")
    listing(head, row)
    assert_clean(opened("photos", labels="list.csv", **keys))
    assert_clean(opened(Path("list.csv").rename("photos/list.txt"), **keys))


@pytest.mark.parametrize(
    ("head", "row", "message"),
    [
        ("id,age,dx", "{n},7,{name}", r"age, dx.*`columns: \{label: age\}`"),
        ("id,a,b", "{n},1,{hot[0]}", "line 2 has a 1 for 2 classes"),
        ("id,label\n77,ant", "{n},{name}", "line 2: there is no file '77'"),
    ],
)
def test_a_doubtful_list_names_its_line_or_its_key(here, head, row, message):
    save("photos/{n}.png")
    listing(head, row)
    with pytest.raises(QuerybenchError, match=message):
        opened("photos", labels="list.csv")


@pytest.mark.parametrize(("train", "test"), [("train", "test"), ("seg_train", "seg_test")])
def test_a_root_with_splits(here, train, test):
    save(f"root/{train}/{{name}}/{{n}}.png", 255 - PIXELS)
    save("root/Valid/{name}/{n}.png", PIXELS // 2)
    save(f"root/{test}/{{name}}/{{n}}.png")
    assert_clean(opened("root"))
    assert_clean(opened("root", "train"), 255 - PIXELS)
    assert_clean(opened("root", split="Valid"), PIXELS // 2)
    for path in Path(f"root/{test}/big bee").iterdir():
        path.unlink()
    assert opened("root").dataset.labels.tolist() == [0, 0, 2, 2]


def test_a_test_split_without_labels_and_a_class_called_train(here):
    save("root/train/{name}/{n}.png")
    save("root/test/{n}.png")
    with pytest.raises(QuerybenchError, match=r"`split: train`.*`labels: none`"):
        opened("root")
    assert not opened("root", labels="none").labelled
    with pytest.raises(QuerybenchError, match="no training split"):
        opened("root", "train", split="train")
    save("things/train/{n}.png")
    save("things/test_tube/{n}.png")
    assert opened("things").dataset.classes == ["test_tube", "train"]


def test_neither_a_class_nor_a_list_vanishes(here):
    save("photos/{name}/{n}.avif", quality=100, subsampling="4:4:4")
    assert_clean(opened("photos"), tolerance=4)
    Path("photos/bat").mkdir()
    Path("photos/bat/1.heic").write_text("")
    with pytest.raises(QuerybenchError, match=r"'bat' has no image .* 1 \.heic"):
        opened("photos")
    assert_clean(opened("photos", classes=NAMES), tolerance=4)
    save("flat/{n}.png")
    assert not opened("flat").labelled
    Path("flat/truth.csv").write_text("0.png,1")
    with pytest.raises(QuerybenchError, match=r"`labels: flat/truth\.csv`"):
        opened("flat")


GREY = PIXELS[..., 0]


@pytest.mark.parametrize(
    ("ending", "values", "white"),
    [
        ("png", GREY.astype(np.uint16) * 257, None),
        ("tif", GREY.astype(np.float32) / 255, None),
        ("tif", GREY.astype(np.int32), None),
        ("png", np.rint(GREY / 255 * 1023).astype(np.uint16), 1023),
        ("tif", np.rint(GREY / 255 * 4095).astype(">u2"), 4095),
        ("tif", GREY.astype(np.float32), 255),
    ],
)
def test_deep_images_are_scaled_or_ask_for_their_range(here, ending, values, white):
    save(f"photos/{{name}}/{{n}}.{ending}", values)
    np.savez("a.npz", x=values.astype(values.dtype.newbyteorder("=")), y=LABELS)
    for path in ("photos", "a.npz"):
        if white:
            with pytest.raises(QuerybenchError, match=f"`range: {white}`"):
                opened(path).images([0], Geometry())
        assert_clean(opened(path, range=white), GREY[..., None], 0.13)


@given(seed=st.integers(0, 99))
def test_16_bit_colour_keeps_its_low_bits(tmp_path_factory, seed):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    values = np.random.default_rng(seed).integers(0, 4096, (5, 7, 3)).astype(">u2")
    lines = zlib.compress(b"".join(b"\0" + line.tobytes() for line in values))
    chunks = [b"IHDR" + struct.pack(">2I5B", 7, 5, 16, 2, 0, 0, 0), b"IDAT" + lines, b"IEND"]
    folder = tmp_path_factory.mktemp("deep")
    (folder / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    (found,) = opened(folder, range=4095).images([0], Geometry())
    assert np.array_equal(np.rint(4095 * found), values.transpose(2, 0, 1))


def test_medmnist_and_other_names_for_arrays(here):
    column = np.array(LABELS, np.uint8)[:, None]
    splits = {"train": 255 - PIXELS, "val": PIXELS // 2, "test": PIXELS}
    content = {f"{s}_images": x for s, x in splits.items()} | {
        f"{s}_labels": column for s in splits
    }
    np.savez("a.npz", **content)
    assert_clean(opened("a.npz"))
    assert_clean(opened("a.npz", "train"), 255 - PIXELS)
    assert_clean(opened("a.npz", split="val"), PIXELS // 2)
    np.savez("b.npz", PIXELS, np.array(NAMES)[LABELS])
    assert_clean(opened("b.npz"))
    np.savez("c.npz", scans=PIXELS, dx=LABELS)
    assert_clean(opened("c.npz", columns={"file": "scans", "label": "dx"}))


def table(pixels, labels=LABELS):
    files = [io.BytesIO() for _ in pixels]
    for image, file in zip(pixels, files, strict=True):
        Image.fromarray(image).save(file, "PNG")
    images = [{"bytes": file.getvalue(), "path": None} for file in files]
    described = {"info": {"features": {"kind": {"names": NAMES, "_type": "ClassLabel"}}}}
    columns = {"id": range(len(images)), "img": images, "kind": labels}
    return pyarrow.table(columns, metadata={"huggingface": json.dumps(described)})


def test_hugging_face_data_sets(here, monkeypatch):
    files = {
        "data/test-00000-of-00002.parquet": table(PIXELS[:5], LABELS[:5]),
        "data/test-00001-of-00002.parquet": table(PIXELS[5:], LABELS[5:]),
        "data/train-00000-of-00001.parquet": table(255 - PIXELS),
        "data/validation-00000-of-00001.parquet": table(PIXELS, [-1] * 6),
    }
    Path("repo/data").mkdir(parents=True)
    for name, content in files.items():
        pyarrow.parquet.write_table(content, f"repo/{name}", row_group_size=2)
    fetched = []
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: ["README.md", *files])
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda _, name, **__: fetched.append(name) or here / "repo" / name,
    )
    for source in ({"path": "repo"}, {"hub": "owner/name"}):
        assert_clean(split := opened(**source))
        assert split.dataset.classes == NAMES and fetched in ([], [*files][:2])
        assert_clean(opened(part="train", **source), 255 - PIXELS)
    with pytest.raises(QuerybenchError, match="have no label"):
        opened("repo", split="validation")
    Path("disk/test").mkdir(parents=True)
    with pyarrow.ipc.new_stream("disk/test/data-00000-of-00001.arrow", table(PIXELS).schema) as out:
        out.write_table(table(PIXELS))
    assert_clean(opened("disk"))


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_torchvision_s_cifar_folder_is_read_and_never_run(here, protocol):
    (folder := Path("data/cifar-10-batches-py")).mkdir(parents=True)
    batch = {b"data": PIXELS.transpose(0, 3, 1, 2).reshape(6, -1), b"labels": LABELS}
    (folder / "test_batch").write_bytes(pickle.dumps(batch, protocol))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": NAMES}, protocol))
    assert_clean(split := opened("data"))
    assert split.dataset.classes == NAMES
    (folder / "test_batch").write_bytes(pickle.dumps(batch | {b"more": Trap()}, protocol))
    with pytest.raises(QuerybenchError, match="holds a pickled"):
        opened("data")
    assert not Path("sprung").exists()
