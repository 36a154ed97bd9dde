"""A folder of images as a data set, with each image as pixels or as the features of a frozen pretrained CNN."""

import functools
import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from tqdm import tqdm

from nirvana_core.cache import cached
from nirvana_core.data.arrays import Data, class_indices
from nirvana_core.data.dependence import Dependence, find_dependence, find_repeats
from nirvana_core.data.sources import BACKBONE, Source
from nirvana_core.data.tables.categories import respell
from nirvana_core.data.tables.columns import find_column, fold
from nirvana_core.data.tables.files import read_chunks
from nirvana_core.errors import InputError, MissingData
from nirvana_core.storage import PATIENCE

FEATURES = 512
LONGEST_SIDE = 416
SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}  # Pillow's name for each number of channels
UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
COLUMNS = ("drive", "group")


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


def _open(content: bytes, keep_alpha: bool = False) -> Image.Image:
    """The image upright, from 0 to 255. Grey of more than 8 bits comes as floats, and any other as RGB or RGBA."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):  # converting would clip these to black or white
        return Image.fromarray(_from_0_to_255(np.asarray(image)))
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    return image if keep_alpha else _flattened(image)


def _from_0_to_255(values: np.ndarray) -> np.ndarray:
    """Whole numbers are taken for 16 bits, and floats for the first usual range that holds them."""
    tops = (1, 255, 65_535) if values.dtype.kind == "f" else (65_535,)
    values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    low, high = values.min(), values.max()
    for top in tops:
        if low >= -0.05 * high and high <= 1.05 * top:  # filtering overshoots a little
            return (values * 255 / top).clip(0, 255).astype(np.float32)
    return (255 * (values - low) / (high - low or 1)).astype(np.float32)


def _flattened(image: Image.Image) -> Image.Image:
    """The image on white, as a viewer shows it, or on black if all that it shows is white."""
    brightness, alpha = np.moveaxis(np.asarray(image.convert("LA")), -1, 0)
    is_white_ink = alpha.any() and brightness[alpha > 0].min() > 230
    background = Image.new("RGBA", image.size, "black" if is_white_ink else "white")
    return Image.alpha_composite(background, image).convert("RGB")


def pixels(content: bytes) -> np.ndarray:
    """The backbone's input: (height, width, 3) from 0 to 1, shrunk to its longest side if the image is larger."""
    image = _open(content)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    channels = np.atleast_3d(np.asarray(image, np.float32))
    return np.broadcast_to(channels, (image.height, image.width, 3)) / 255


def read_image(file: Path, shape: Sequence[int]) -> np.ndarray:
    """A model's input of `shape`, as float32 from 0 to 255. All NaN if the file cannot be read.

    `shape` is (height, width), or that and the channels: 1 for grey, 2 for grey and alpha, 3 for RGB, 4 for RGBA.
    """
    height, width, channels = (*shape, 1)[:3]
    if channels not in MODES:
        raise InputError(f"The model takes images of {channels} channels, and image files have 1 to 4 (channels last).")
    try:
        image = _open(Path(file).read_bytes(), keep_alpha=channels in (2, 4))
    except UNREADABLE:
        return np.full(shape, np.nan, np.float32)
    if image.mode == "F":
        opaque = Image.new("F", image.size, 255)
        bands = {1: [image], 2: [image, opaque], 3: [image] * 3, 4: [image, image, image, opaque]}[channels]
    else:
        bands = list(image.convert(MODES[channels]).split())
    # Band by band, since Pillow would otherwise weigh the colours by alpha.
    resized = [np.asarray(band.resize((width, height), Image.Resampling.BILINEAR), np.float32) for band in bands]
    return np.stack(resized, axis=-1).reshape(shape)


def weights_folder(name: str = BACKBONE) -> Path:
    """A backbone's files in Hugging Face's cache, fetched on first use."""
    import huggingface_hub as hub

    for part in ("config.json", "model.safetensors"):
        if isinstance(file := hub.try_to_load_from_cache(name, part), str):
            continue
        try:
            # The download itself retries for minutes when offline, so ask once, briefly, first.
            hub.get_hf_file_metadata(hub.hf_hub_url(name, part), timeout=PATIENCE)
            file = hub.hf_hub_download(name, part)
        except Exception as error:  # its HTTP library's errors share no base with its own, and differ by release
            raise MissingData(
                f"Could not fetch the image backbone from huggingface.co ({type(error).__name__}). Run "
                f'"hf download {name}" when online, or copy its result to {hub.constants.HF_HUB_CACHE}.'
            ) from error
    return Path(str(file)).parent


@functools.cache
def backbone(name: str = BACKBONE) -> Callable[[np.ndarray], Any]:
    """(images, height, width, 3) in [0, 1] -> (images, 512), traced once for all sizes."""
    folder = weights_folder(name)  # before the slow imports, so that being offline costs little
    import keras_hub
    import tensorflow as tf

    network = keras_hub.models.Backbone.from_preset(str(folder))

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3])])
    def pooled(images: Any) -> Any:
        return tf.reduce_mean(network((images - IMAGENET_MEAN) / IMAGENET_STD, training=False), axis=[1, 2])

    return pooled


@cached
def image_features(content: bytes, name: str) -> np.ndarray:
    """The features of one image. Batches would save only a fifth on a CPU, and could not be cached by image."""
    try:
        image = pixels(content)
    except UNREADABLE:
        return np.full(FEATURES, np.nan, np.float32)
    return backbone(name)(image[None]).numpy()[0]


def embed(files: Sequence[Path], name: str = BACKBONE) -> np.ndarray:
    """(n, 512) float32, each row cached by its file's content. An image that cannot be read gives a row of NaN."""
    features = np.empty((len(files), FEATURES), np.float32)
    for row, file in enumerate(tqdm(files, desc="Embedding", unit="image", disable=None, delay=1, leave=False)):
        try:
            content = Path(file).read_bytes()
        except OSError:
            content = b""
        features[row] = image_features(content, name)
    return features


def _path_endings(file: str) -> list[str]:
    """The path, and what is left of it without one, two or more of its first folders."""
    parts = fold(file).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _images_meant(entries: Sequence[str], names: Sequence[str], index: Path) -> list[str | None]:
    """The image that each entry of the index names, or None.

    An entry may be a whole path, with either kind of slash, or just enough of its end to tell the images apart.
    """
    by_ending: dict[str, list[str]] = {}
    for name in names:
        for ending in _path_endings(name):
            by_ending.setdefault(ending, []).append(name)
    whole_paths = {_path_endings(name)[0] for name in names}
    exact = set(names)

    def meant(entry: str) -> str | None:
        if entry in exact:
            return entry
        own, *shorter = _path_endings(entry.removeprefix("./").removeprefix(".\\"))
        found = by_ending.get(own) or next((by_ending[ending] for ending in shorter if ending in whole_paths), [])
        if len(found) > 1:
            raise InputError(f'{index}: "{entry}" may be {found[0]} or {found[1]}. Write it as one of these.')
        return found[0] if found else None

    return list(map(meant, entries))


def read_groups(
    index: Path, names: pd.Series, column: str | None, merge: Mapping[str, str]
) -> tuple[np.ndarray | None, list[str]]:
    """The group's name for each image in `names`, and notes. An image with no group gets one of its own.

    `column` is the index's column of groups, if it has an unusual name. `merge` renames groups, to join them.
    """
    table = pd.concat(read_chunks(index, ["file", *([column] if column else COLUMNS)]))
    column = column or next((name for name in COLUMNS if name in map(fold, table.columns)), None)
    if column is None:
        return None, [f'{index.name} has no column "group" or "drive", so each image is split on its own.']
    entries, groups = (table[find_column(name, list(table.columns), str(index))] for name in ("file", column))
    listed = pd.DataFrame(
        {
            "image": _images_meant(entries.tolist(), names.tolist(), index),
            "group": respell(groups.replace(dict(merge))).map(fold).tolist(),
            "entry": entries.tolist(),
        }
    )
    strays = listed.entry[listed.image.isna() & (listed.entry != "")]
    unlisted = names[~names.isin(listed.image)]
    if len(strays) and len(unlisted):
        raise InputError(
            f'{index} lists "{strays.iloc[0]}", which is no image here, and lacks "{unlisted.iloc[0]}". '
            "Write each file in the second way."
        )
    listed = listed[listed.group != ""].dropna().drop_duplicates(["image", "group"])
    if len(twice := listed.image[listed.image.duplicated()]):
        raise InputError(f'{index} puts "{twice.iloc[0]}" in two groups. Keep one of its lines.')
    found = names.map(listed.set_index("image").group)
    alone = names[found.isna()]
    notes = [f"{len(alone)} image(s) have no group in {index.name}, such as {alone.iloc[0]}."] if len(alone) else []
    own_groups = " " + names  # no listed group has a space in it
    return found.astype(object).fillna(own_groups).to_numpy(object), notes


def load_images(source: Source, classes: list[str], to_inputs: Callable[[list[Path]], np.ndarray]) -> Data:
    """`to_inputs` makes the model's inputs from image files, with NaN for a file that cannot be read."""
    folder = source.paths[0]
    found = list_images(folder)
    names = pd.Series([file.relative_to(folder).as_posix() for file in found.file], name="file")
    X = to_inputs(list(found.file))
    usable = np.isfinite(X).reshape(len(X), -1).all(axis=1) & (found.label != "").to_numpy()
    y, classes = class_indices(found.label[usable], classes)
    data = Data(X[usable], y, classes, names[usable].to_frame(), file_rows=np.flatnonzero(usable) + 1)
    if not usable.all():
        example = names[~usable].iloc[0]
        data = data.noting(f"Left out {(~usable).sum()} unreadable or unlabelled image(s), such as {example}.")
    if source.group or (folder / "index.csv").exists():
        groups, notes = read_groups(folder / "index.csv", names, source.group, source.merge_groups)
        data = replace(data, notes=data.notes + notes)
        if groups is not None:
            return replace(data, groups=pd.factorize(groups)[0][usable], group_names=groups[usable])
    if source.split == "time":
        return data.split_for(Dependence(ordered=True))
    return data.split_for(find_repeats(data.X) if source.split == "random" else find_dependence(data.X, data.y))
