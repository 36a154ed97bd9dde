"""Folders of images, and each image as the features of a frozen pretrained CNN."""

import functools
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from tqdm import tqdm

from nirvana.cache import cached
from nirvana.data.download import PATIENCE
from nirvana.errors import InputError, MissingData

BACKBONE = "timm/resnet18.a1_in1k"
FEATURES = 512
LONGEST_SIDE = 416
SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def list_images(folder: Path | str) -> pd.DataFrame:
    """Columns file and label, sorted by file. The label is the first sub-folder, or "" for an image outside any."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a folder with one sub-folder of images for each class.")
    rows = []
    for entry in sorted(folder.iterdir()):  # level by level, so that a class's folder may be a link
        for file in sorted(entry.rglob("*")) if entry.is_dir() else [entry]:
            hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
            if file.suffix.lower() in SUFFIXES and not hidden and not file.is_dir():
                rows.append((file, entry.name if entry.is_dir() else ""))
    if not rows:
        raise InputError(f"{folder} has no images ({', '.join(SUFFIXES)}). Put them in one sub-folder for each class.")
    return pd.DataFrame(rows, columns=["file", "label"])


def pixels(content: bytes) -> np.ndarray:
    """(height, width, 3) in [0, 1]: upright, and shrunk to the longest side if it is larger."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    if image.mode.startswith("I;16"):  # converting would clip it to white
        image = image.point(lambda value: value / 257)
    image = image.convert("RGB")
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return np.asarray(image, np.float32) / 255


def weights_folder() -> Path:
    """The backbone's files in Hugging Face's cache, fetched on first use."""
    import huggingface_hub as hub

    for name in ("config.json", "model.safetensors"):
        if isinstance(file := hub.try_to_load_from_cache(BACKBONE, name), str):
            continue
        try:
            # The download itself retries for minutes when offline, so ask once, briefly, first.
            hub.get_hf_file_metadata(hub.hf_hub_url(BACKBONE, name), timeout=PATIENCE)
            file = hub.hf_hub_download(BACKBONE, name)
        except Exception as error:  # its HTTP library's errors share no base with its own, and differ by release
            raise MissingData(
                f"Could not fetch the image backbone from huggingface.co ({type(error).__name__}). Run "
                f'"hf download {BACKBONE}" when online, or copy its result to {hub.constants.HF_HUB_CACHE}.'
            ) from error
    return Path(str(file)).parent


@functools.cache
def backbone() -> Callable[[np.ndarray], Any]:
    """(images, height, width, 3) in [0, 1] -> (images, 512), traced once for all sizes."""
    folder = weights_folder()  # before the slow imports, so that being offline costs little
    import keras_hub
    import tensorflow as tf

    network = keras_hub.models.Backbone.from_preset(str(folder))

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3])])
    def pooled(images: Any) -> Any:
        return tf.reduce_mean(network((images - IMAGENET_MEAN) / IMAGENET_STD, training=False), axis=[1, 2])

    return pooled


@cached
def image_features(content: bytes) -> np.ndarray:
    """One image at a time: on a CPU, batches save only a fifth, and would tie an image's cache entry to others."""
    try:
        image = pixels(content)
    except UNREADABLE:
        return np.full(FEATURES, np.nan, np.float32)
    return backbone()(image[None]).numpy()[0]


def embed(files: Sequence[Path]) -> np.ndarray:
    """(n, 512) float32, each row cached by its file's content. An image that cannot be read gives a row of NaN."""
    features = np.empty((len(files), FEATURES), np.float32)
    for row, file in enumerate(tqdm(files, desc="Embedding", unit="image", disable=None, delay=1)):
        try:
            content = Path(file).read_bytes()
        except OSError:
            content = b""
        features[row] = image_features(content)
    return features
