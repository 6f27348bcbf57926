import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.fft import dctn, idctn

from querybench.core.defence import Client, Filter, Row, Sender
from querybench.core.noise import Noise
from querybench.defences import comdefend, filters

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 16, 24, 3), dtype=np.uint8)
# The filters truncate, so most of a level more changes nothing.
BATCH = ((PIXELS.transpose(0, 3, 1, 2) + 0.9) / 255).astype(np.float32)


def levels(batch):
    return np.rint(batch * 255).transpose(0, 2, 3, 1)


def test_jpeg_is_pillow_s_at_quality_75():
    file = io.BytesIO()
    Image.fromarray(PIXELS[1]).save(file, "JPEG", quality=75)
    assert np.array_equal(levels(filters.jpeg(BATCH, []))[1], Image.open(file))


def test_feature_distillation_agrees_with_a_block_by_block_form():
    planes = np.array(Image.fromarray(PIXELS[1]).convert("YCbCr"), dtype=float) - 128
    steps = np.array([[1.5 if i + j <= 4 else 41.5 for j in range(8)] for i in range(8)])
    for top, left, channel in np.ndindex(2, 3, 3):
        block = planes[8 * top : 8 * top + 8, 8 * left : 8 * left + 8, channel]
        block[:] = idctn(np.rint(dctn(block, norm="ortho") / steps) * steps, norm="ortho")
    restored = np.rint(planes + 128).clip(0, 255).astype(np.uint8)
    expected = Image.frombytes("YCbCr", (24, 16), restored.tobytes()).convert("RGB")
    assert (levels(filters.feature_distillation(BATCH, []))[1] == expected).mean() > 0.95


@pytest.mark.parametrize("defence", [filters.jpeg, filters.feature_distillation])
def test_filters_take_grey_images_of_any_size(defence):
    flat = np.full((2, 1, 9, 23), 100 / 255, np.float32)
    assert np.array_equal(defence(flat, []), flat)


def test_comdefend_s_noise_is_new_each_time_and_the_image_s_own():
    torch.manual_seed(0)
    defence, stream = comdefend.ComDefend(), Noise(7)
    assert sum(each.numel() for each in defence.parameters()) == pytest.approx(1.57e6, rel=0.005)
    first, second = defence(BATCH[1:], [stream]), defence(BATCH[1:], [stream])
    assert abs(first - second).max() > 1e-5
    assert np.allclose(defence(BATCH, [Noise(0), Noise(7)])[1:], first, atol=1e-6)


def test_comdefend_takes_both_published_layouts():
    own = comdefend.ComDefend().state_dict()

    def named(part, pattern):
        found = {key.split(".", 1)[1]: value for key, value in own.items() if key.startswith(part)}
        return {f"{pattern(int(k.split('.')[0]))}.{k.split('.')[1]}": v for k, v in found.items()}

    two_files = [named(part, lambda n: f"conv{n // 2}") for part in ("encoder", "decoder")]
    one_file = named("encoder", lambda n: f"com_cnn.c.{n + 1}") | named(
        "decoder", "rec_cnn.c.{}".format
    )
    for files in (two_files, [one_file]):
        assert all(comdefend.own_keys(files)[key] is value for key, value in own.items())


def test_a_filter_is_a_defence_like_any_other():
    found = Filter(filters.jpeg)(
        torch.from_numpy(BATCH), torch.neg, [Sender(Row(0, Client(0)), 0)] * 2
    )
    assert np.array_equal(found, -filters.jpeg(BATCH, []))


@pytest.mark.parametrize("defence", [filters.feature_distillation, comdefend.ComDefend()])
def test_no_filter_s_bits_depend_on_the_batch(defence):
    together = defence(BATCH, [Noise(0), Noise(1)])
    assert np.array_equal(together[1:], defence(BATCH[1:], [Noise(1)]))
