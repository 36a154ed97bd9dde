import io
import os
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image

from nirvana_core.data import images
from nirvana_core.errors import InputError, MissingData


def picture(path, size=(64, 40), seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype=np.uint8)).save(path)
    return path


def decoded(image, **options):
    image.save(buffer := io.BytesIO(), "png", **options)
    return images.pixels(buffer.getvalue())


@pytest.fixture(scope="module")
def _hub():
    try:
        images.weights_folder()
    except MissingData:
        pytest.skip("needs the image backbone from huggingface.co")


def test_images_are_labelled_by_their_folder_and_other_files_are_skipped(tmp_path):
    for name in ["wet/b.JPG", "wet/night/c.png", "dry/a.png", "loose.png", "dry/._a.png", ".thumbnails/d.png"]:
        picture(tmp_path / name)
    (tmp_path / "dry" / "notes.txt").touch()
    listed = images.list_images(tmp_path)
    assert [file.name for file in listed["file"]] == ["a.png", "loose.png", "b.JPG", "c.png"]
    assert list(listed["label"]) == ["dry", "", "wet", "wet"]


@pytest.mark.parametrize(("name", "message"), [("", "has no images"), ("absent", "is not a folder")])
def test_a_folder_without_images_is_an_error(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        images.list_images(tmp_path / name)


@pytest.mark.parametrize(("mode", "grey"), [("L", 51), ("LA", (51, 255)), ("RGBA", (51, 51, 51, 255)), ("I;16", 13107)])
def test_every_pixel_format_gives_the_same_grey(mode, grey):
    np.testing.assert_allclose(decoded(Image.new(mode, (5, 4), grey)), np.full((4, 5, 3), 0.2), atol=0.005)


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert decoded(Image.new("RGB", (8, 4)), exif=exif).shape == (8, 4, 3)


@pytest.mark.parametrize(("size", "shape"), [((414, 125), (125, 414, 3)), ((1000, 2000), (416, 208, 3))])
def test_only_large_images_shrink(size, shape):
    assert decoded(Image.new("RGB", size)).shape == shape


def test_unreadable_images_give_rows_of_nan(tmp_path):
    cut = picture(tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:200])
    features = images.embed([cut, tmp_path / "absent.png"])
    assert features.shape == (2, 512)
    assert np.isnan(features).all()


@pytest.mark.usefixtures("_hub")
def test_features_follow_the_content_and_not_the_name_or_the_neighbours(tmp_path, monkeypatch):
    files = [picture(tmp_path / f"{n}.png", size, n) for n, size in enumerate([(64, 40), (414, 125), (1, 1)])]
    features = images.embed(files)
    assert features.dtype == np.float32
    assert np.isfinite(features).all()
    assert not np.allclose(images.embed([picture(files[0], seed=9)]), features[:1])
    monkeypatch.setenv("NIRVANA_CACHE", str(tmp_path / "fresh"))
    np.testing.assert_array_equal(images.embed(files[1:2]), features[1:2])
    monkeypatch.setitem(sys.modules, "keras_hub", None)  # so that nothing can be computed again
    images.backbone.cache_clear()
    np.testing.assert_array_equal(images.embed([shutil.copy(files[1], tmp_path / "renamed.png")]), features[1:2])


def test_an_unreachable_hub_is_reported_without_loading_tensorflow(tmp_path):
    code = (
        "import sys; from nirvana_core.data import images\n"
        "try: images.embed(sys.argv[1:])\n"
        "except images.MissingData as error: print(error, 'tensorflow' in sys.modules)"
    )
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{refusing.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        command = [sys.executable, "-c", code, picture(tmp_path / "a.png", seed=77)]
        output = subprocess.check_output(command, env=os.environ | hub | {"no_proxy": "127.0.0.1"}, timeout=20)
    assert b"hf download timm/resnet18.a1_in1k" in output
    assert output.split()[-1] == b"False"


@pytest.mark.parametrize("by_table", [False, True])
def test_raw_drives_become_the_road_type_set(tmp_path, monkeypatch, by_table):
    drives = {"2011_09_26_drive_0001": "City", "2011_09_26_drive_0015": "Road", "2011_09_28_drive_0016": "Campus"}
    for drive, category in drives.items():
        folder = tmp_path / "raw" / ("" if by_table else category) / drive[:10] / f"{drive}_sync" / "image_02" / "data"
        for frame in range(5):
            picture(folder / f"{frame:010}.png")
    pd.Series(drives, name="category").to_csv(tmp_path / "drives.csv", index_label="drive")
    options = ["--frames", "3"] + ["--categories", str(tmp_path / "drives.csv")] * by_table
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "raw"), str(tmp_path / "out"), *options])
    main = runpy.run_path(str(Path(__file__).parents[3] / "data_scripts" / "kitti_road.py"))["main"]
    main()
    index = pd.read_csv(tmp_path / "out" / "index.csv")
    assert list(index) == ["file", "label", "drive", "frame"]
    assert list(index["frame"]) == [0, 2, 4] * 2
    assert list(index.iloc[-1]) == ["Road/2011_09_26_drive_0015_0000000004.jpg", "Road", "2011_09_26_drive_0015", 4]
    assert {Image.open(tmp_path / "out" / file).size for file in index["file"]} == {(414, 125)}
    (tmp_path / "out" / "index.csv").write_text("mine")
    with pytest.raises(SystemExit):
        main()
    assert (tmp_path / "out" / "index.csv").read_text() == "mine"


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_an_image_of_a_models_own_size_reaches_it_unchanged(tmp_path, channels):
    values = np.random.default_rng(0).integers(256, size=(512, 500, channels), dtype=np.uint8)
    Image.fromarray(values.squeeze()).save(tmp_path / "a.png")
    np.testing.assert_array_equal(images.read_image(tmp_path / "a.png", values.shape), values)
    assert images.read_image(tmp_path / "a.png", (8, 6, 4)).shape == (8, 6, 4)
    assert np.isnan(images.read_image(tmp_path / "absent.png", (8, 6, channels))).all()


RAMP = np.tile(np.linspace(0, 1, 16), (16, 1))


def ink(brightness):
    return np.dstack([np.full((16, 16, 3), brightness), 255 * RAMP]).round().astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "values", "shown"),
    [
        ("a.pgm", (65535 * RAMP).astype(np.uint16), RAMP),
        ("a.png", (65535 * RAMP).astype(np.uint16), RAMP),
        ("a.tif", RAMP.astype(np.float32), RAMP),
        ("a.tif", (255 * RAMP).astype(np.float32), RAMP),
        ("a.tif", (80 * RAMP - 40).astype(np.float32), RAMP),
        ("a.png", ink(0), 1 - RAMP),
        ("a.png", ink(255), RAMP),
    ],
)
def test_deep_and_transparent_images_show_their_content(tmp_path, name, values, shown):
    Image.fromarray(values).save(tmp_path / name)
    np.testing.assert_allclose(images.pixels((tmp_path / name).read_bytes()), np.dstack([shown] * 3), atol=0.005)
    np.testing.assert_allclose(images.read_image(tmp_path / name, (16, 16)), 255 * shown, atol=1)
