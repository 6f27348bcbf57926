"""Users' arrays and folders, as they really come."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from querybench import QuerybenchError
from querybench.core.fitting import fit
from querybench.core.images import Geometry
from querybench.datasets.images import decode
from querybench.datasets.spec import DataSpec
from querybench.datasets.splits import open_split

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 10, 3), dtype=np.uint8)
PLAIN = PIXELS.transpose(0, 3, 1, 2) / np.float32(255)
LABELS = np.array([0, 1, 2, 0, 1, 2])


def opened(path, split="test", **keys):
    spec = DataSpec(name="mine", paths=[str(path)], **keys)
    return open_split(spec, split)


def saved(folder, *names):
    for name, pixels in zip(names, PIXELS, strict=False):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name, "PNG")
    return folder


@pytest.mark.parametrize(
    "images", [PIXELS, PIXELS.astype(int), PLAIN, PLAIN.astype(float), PIXELS / 255]
)
@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], np.eye(3)[LABELS]])
def test_every_form_of_npz_gives_the_same_images(tmp_path, images, labels):
    np.savez(tmp_path / "a.npz", x=images, y=labels)
    split = opened(tmp_path / "a.npz")
    assert np.allclose(split.images(range(6), Geometry()), PLAIN, atol=1e-7)
    assert split.dataset.labels.tolist() == LABELS.tolist()


def test_grey_arrays_fit_a_colour_model(tmp_path):
    np.savez(tmp_path / "a.npz", x=PIXELS[..., 0], y=LABELS)
    assert np.array_equal(
        opened(tmp_path / "a.npz").images([0], Geometry(channels=3))[0, 2], PLAIN[0, 0]
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": (PLAIN - 0.5) / 0.2, "y": LABELS}, "look normalised"),
        ({"x": PIXELS, "y": LABELS[:2]}, "there are 6 images"),
        ({"a": PIXELS}, "expected arrays x and y"),
        ({"x": PIXELS, "y": LABELS.astype(object)}, "never unpickle"),
        ({"x": PIXELS[:, :3, :3], "y": LABELS}, "layout"),
    ],
)
def test_a_bad_npz_is_refused_by_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(QuerybenchError, match=message):
        opened(tmp_path / "a.npz").images([0], Geometry())


def test_a_holdout_never_overlaps_the_attacked_images(tmp_path):
    np.savez(tmp_path / "a.npz", x=PIXELS, y=LABELS)
    test, train = (
        opened(tmp_path / "a.npz", split, holdout=0.5).order for split in ("test", "train")
    )
    assert sorted([*test, *train]) == list(range(6))
    with pytest.raises(QuerybenchError, match="holdout"):
        opened(tmp_path / "a.npz", "train")


def test_class_folders_with_stray_files(tmp_path):
    saved(tmp_path, "dog/a.PNG", "cat/deep/b.png", "cat/._c.png", "__MACOSX/cat/d.png", "e.png")
    (tmp_path / "cat" / "Thumbs.db").write_text("")
    dataset = opened(tmp_path).dataset
    assert (dataset.classes, dataset.files) == (["cat", "dog"], ["cat/deep/b.png", "dog/a.PNG"])
    assert opened(tmp_path, classes=["dog", "fox", "cat"]).dataset.labels.tolist() == [2, 0]


def test_numbered_folders_need_their_order_said(tmp_path):
    saved(tmp_path, "2/a.png", "10/b.png")
    with pytest.raises(QuerybenchError, match="classes: numbers"):
        opened(tmp_path)
    assert opened(tmp_path, classes="numbers").dataset.labels.tolist() == [10, 2]


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,3\nsub/b.png,1\n",
        "\ufeffFile;Label;Author\r\na.png;3;x\r\n;;\r\nsub\\b.png;1;y\r\n",
        'My photos\n\nlabel\tname\n3.0\t"a.png"\n1E+00\tsub/b.png',
        "a.png, 3\nsub/b.png, 1\n\n",
    ],
)
def test_a_labels_file_as_people_save_it(tmp_path, text):
    (saved(tmp_path, "a.png", "sub/b.png") / "labels.csv").write_bytes(text.encode())
    dataset = opened(tmp_path).dataset
    assert (dataset.files, dataset.labels.tolist()) == (["a.png", "sub/b.png"], [3, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,1\ngone.png,2", "line 2: there is no file 'gone.png'"),
        ("a.png,1\nb.png,", "line 2: b.png has no label"),
        ("a.png,1\na.png,2", "listed twice"),
        ("a.png,1,2", "which column"),
        ("a.png,1\nb.png,n/a", "b.png has the label 'n/a'"),
        ("a.png,cat\nb.png,Cat", "differ only in case"),
    ],
)
def test_a_doubtful_labels_file_is_refused_by_cause(tmp_path, text, message):
    (saved(tmp_path, "a.png", "b.png") / "labels.csv").write_text(text)
    with pytest.raises(QuerybenchError, match=message):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "png"), ("P", "gif"), ("RGBA", "png"), ("CMYK", "tiff"), ("LA", "png")]
)
def test_every_colour_mode_decodes_to_the_same_grey(tmp_path, mode, kind):
    grey = PIXELS[0, ..., 0]
    Image.fromarray(grey).convert(mode).save(tmp_path / f"a.{kind}")
    assert (decode(tmp_path / f"a.{kind}", "a") == grey[..., None]).all()


def test_exif_is_obeyed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS[0])).save(tmp_path / "b.png", exif=exif)
    assert np.array_equal(decode(tmp_path / "b.png", "b"), PIXELS[0])


def test_mixed_sizes_need_a_size_and_a_corrupt_image_is_named(tmp_path):
    saved(tmp_path, "x/a.png")
    Image.new("RGB", (30, 20)).save(tmp_path / "x/b.png")
    (tmp_path / "x/c.png").write_bytes((tmp_path / "x/a.png").read_bytes()[:90])
    with pytest.raises(QuerybenchError, match="differ in size"):
        opened(tmp_path).images([0, 1], Geometry())
    assert opened(tmp_path, size=7).images([0, 1], Geometry()).shape == (2, 3, 7, 7)
    with pytest.raises(QuerybenchError, match=r"cannot read the image x/c\.png"):
        opened(tmp_path).images([2], Geometry())


@given(st.integers(20, 90), st.integers(20, 90))
def test_resizing_and_cropping_are_torchvision_s(height, width):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    steps = transforms.Compose(
        [transforms.Resize(16), transforms.CenterCrop(14), transforms.ToTensor()]
    )
    assert np.array_equal(fit(pixels, Geometry((14, 14), 14 / 16)), steps(Image.fromarray(pixels)))
