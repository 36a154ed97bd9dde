"""The preprocessing that a validator carries, from a user's raw rows to its model's inputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from nirvana.data.images import images
from nirvana.data.lidar import objects
from nirvana.data.scaling import Scaling, encode
from nirvana.data.tables.columns import Schema
from nirvana.errors import InputError


def image_inputs(files: list[Path], shape: tuple[int, ...] | None) -> np.ndarray:
    """Backbone features, or pixels from 0 to 255 for a model that takes images of `shape`. NaN where unreadable."""
    if shape is None:
        return images.embed(files)
    pixels = np.full((len(files), *shape), np.nan, np.float32)
    for row, file in enumerate(files):
        try:
            image = Image.fromarray(np.round(255 * images.pixels(file.read_bytes())).astype(np.uint8))
        except images.UNREADABLE:
            continue
        pixels[row] = np.asarray(
            image.convert("L" if shape[2] == 1 else "RGB").resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
        ).reshape(shape)
    return pixels


@dataclass(frozen=True)
class Inputs:
    kind: str  # "table", "images" or "points"
    classes: list[str]
    shape: tuple[int, ...]  # of one row, as the model takes it
    label: str | None = None
    schema: Schema | None = None
    scaling: Scaling | None = None

    @property
    def names(self) -> list[str]:
        """The column behind each of the model's inputs."""
        fields = self.schema.fields if self.schema else ()
        return [field.name for field in fields for _ in field.categories or [None]]

    def scaled(self, X: np.ndarray) -> np.ndarray:
        X = np.nan_to_num(X) if self.scaling is None else self.scaling(X.reshape(-1, len(self.scaling.fill)))
        return X.reshape(-1, *self.shape)

    def from_text(self, text: pd.DataFrame, source: str) -> tuple[np.ndarray, np.ndarray]:
        """The model's inputs, and for each row what is wrong with it, or ""."""
        assert self.schema
        features, problems = self.schema.parse(text, source)
        return self.scaled(encode(features)[0]), problems.to_numpy(object)

    def __call__(self, raw: Any) -> tuple[np.ndarray, np.ndarray]:
        """The same from a DataFrame or array of a table's columns, a list of image files, or `read_objects`' rows."""
        if self.kind == "images":
            X = image_inputs([Path(file) for file in raw], self.shape if len(self.shape) == 3 else None)
            return self.scaled(X), np.where(np.isnan(X).reshape(len(X), -1).any(axis=1), "unreadable image", "").astype(
                object
            )
        if self.kind == "points":
            clouds, kept = objects.clouds(raw.reset_index(drop=True))
            X, problems = (
                np.zeros((len(raw), *clouds.shape[1:]), np.float32),
                np.full(len(raw), f"fewer than {objects.FEWEST_POINTS} points", object),
            )
            X[kept.index], problems[kept.index] = clouds, ""
            return self.scaled(X), problems
        assert self.schema
        if not isinstance(raw, pd.DataFrame):
            if np.ndim(raw) != 2 or np.shape(raw)[1] != len(self.schema.columns):
                raise InputError(
                    f"Give a DataFrame, or rows of these columns in this order: {', '.join(self.schema.columns)}."
                )
            raw = pd.DataFrame(raw, columns=self.schema.columns)
        raw = raw.set_axis([str(name).strip() for name in raw.columns], axis=1)
        raw = raw[self.schema.locate(list(raw.columns), "The table")]
        numbers = raw.to_numpy()
        if (
            numbers.dtype.kind in "fi"
            and all(field.kind == "number" for field in self.schema.fields)
            and (np.abs(numbers) < 1e38).all()
        ):
            return self.scaled(numbers.astype(float)), np.full(len(raw), "", object)  # nothing to parse
        return self.from_text(raw.astype("str").fillna(""), "The table")

    def to_dict(self) -> dict[str, Any]:
        scaling = self.scaling and {name: values.tolist() for name, values in vars(self.scaling).items()}
        return vars(self) | {"schema": self.schema and self.schema.to_dict(), "scaling": scaling}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Inputs":
        scaling = stored["scaling"] and Scaling(
            **{name: np.array(values) for name, values in stored["scaling"].items()}
        )
        schema = stored["schema"] and Schema.from_dict(stored["schema"])
        return cls(stored["kind"], stored["classes"], tuple(stored["shape"]), stored["label"], schema, scaling)
