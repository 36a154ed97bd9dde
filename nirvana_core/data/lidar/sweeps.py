"""A LIDAR sweep with its labelled boxes, whichever layout it came from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nirvana_core.errors import InputError


@dataclass(frozen=True)
class Sweep:
    """A file of points and k boxes, in the sensor's frame with z up."""

    file: Path
    columns: int  # the float32 values of one point; the layout sets this, since a file's size cannot tell
    labels: list[str]
    tracks: list[str]
    centres: np.ndarray  # (k, 3)
    sizes: np.ndarray  # (k, 3): length, width, height
    rotations: np.ndarray  # (k, 3, 3), whose columns are the directions of length, width and height

    def points(self) -> np.ndarray:
        """(n, 3) in scan order, up to the last whole point."""
        values = np.fromfile(self.file, "<f4")
        whole = len(values) // self.columns
        points = values[: whole * self.columns].reshape(whole, self.columns)
        # The fourth value is an intensity. Cut at the wrong length, its place is taken by coordinates.
        if np.count_nonzero(points[:, 3] < 0) > whole / 100:
            raise InputError(
                f"{self.file} does not hold {self.columns} float32 values a point, as this layout does: x, y, z, "
                f"intensity{' and ring' if self.columns == 5 else ''}. Use the data set's own sweeps, or convert them."
            )
        return points[:, :3]

    def boxes(self) -> np.ndarray:
        """(k, 7): centre, length, width, height, yaw. For drawing only, as it leaves out roll and pitch."""
        yaws = np.arctan2(self.rotations[:, 1, 0], self.rotations[:, 0, 0])
        return np.column_stack([self.centres, self.sizes, yaws])

    def crops(self) -> list[np.ndarray]:
        """The points inside each box, in scan order."""
        import open3d

        points = self.points()
        x, y = points[:, 0].copy(), points[:, 1].copy()
        crops = []
        for centre, size, rotation in zip(self.centres, self.sizes, self.rotations, strict=True):
            # Open3D tests every point that it is given, so give it only those near the box.
            reach = np.abs(rotation) @ size / 2 + 0.01
            low, high = (centre - reach).tolist(), (centre + reach).tolist()
            near = points[np.flatnonzero((x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1]))]
            box = open3d.geometry.OrientedBoundingBox(centre, rotation, size)
            inside = box.get_point_indices_within_bounding_box(open3d.utility.Vector3dVector(near.astype(float)))
            crops.append(near[np.sort(np.array(inside, dtype=int))])
        return crops


Scenes = dict[str, list[Sweep]]
