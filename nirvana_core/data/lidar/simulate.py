"""Simulated street scenes, ray-cast with Open3D and written in Lyft's layout. Each scene is one sweep."""

import functools
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from nirvana_core.errors import InputError
from nirvana_core.storage import SIMULATED, SIMULATED_SCENE, Destination

NOTICE = "Simulated by NIRVANA. Not a recording of any real street."
SENSOR_HEIGHT = 1.8  # metres, as are the next two
REACH = 80.0
RANGE_NOISE = 0.03
LOST_RETURNS = 0.1  # the share of rays that give no point
CLUTTER = 12  # unlabelled posts in each scene
ELEVATIONS = np.radians(np.r_[np.linspace(7, 2.5, 4), np.linspace(2, -7, 28), np.linspace(-8, -22, 8)])
AZIMUTHS = np.radians(np.arange(-180, 180, 0.25))

# A part is a shape, then its centre and its extent as shares of the object's length, width and height.
Part = tuple[str, float, float, float, float, float, float]


class Kind(NamedTuple):
    """How the objects of one class look, and how many of them a scene has on average."""

    per_scene: float
    size: tuple[float, float, float]  # length, width, height in metres
    spread: float  # of the logarithm of the size
    farthest: float  # small things stay near, where they return enough points
    parts: list[Part]


def wheels(length: float, height: float) -> list[Part]:
    return [("wheel", x, y, height / 2, length, 0.14, height) for x in (-0.31, 0.31) for y in (-0.43, 0.43)]


def rider(tyre: float) -> list[Part]:
    person: list[Part] = [("ball", -0.05, 0, 0.7, 0.3, 0.8, 0.4), ("ball", 0.05, 0, 0.93, 0.13, 0.35, 0.14)]
    legs: list[Part] = [("ball", 0, y, 0.38, 0.14, 0.25, 0.5) for y in (-0.28, 0.28)]
    return [*person, *legs, *(("wheel", x, 0, 0.19, 0.36, tyre, 0.38) for x in (-0.32, 0.32))]


# fmt: off
KINDS = {
    "car": Kind(12.5, (4.6, 1.9, 1.6), 0.08, 48, [
        ("box", 0, 0, 0.38, 1, 1, 0.44), ("box", -0.07, 0, 0.78, 0.55, 0.85, 0.44), *wheels(0.15, 0.42)]),
    "pedestrian": Kind(4.2, (0.7, 0.7, 1.75), 0.08, 30, [
        ("ball", 0, 0, 0.64, 0.5, 0.8, 0.48), ("ball", 0, 0, 0.93, 0.3, 0.28, 0.14),
        ("ball", 0.15, 0.15, 0.26, 0.3, 0.28, 0.56), ("ball", -0.15, -0.15, 0.26, 0.3, 0.28, 0.56)]),
    "other_vehicle": Kind(3.2, (6.2, 2.3, 2.7), 0.12, 52, [
        ("box", -0.08, 0, 0.56, 0.84, 1, 0.88), ("box", 0.4, 0, 0.3, 0.2, 0.95, 0.36), *wheels(0.13, 0.3)]),
    "truck": Kind(2.3, (9.0, 2.7, 3.5), 0.12, 55, [
        ("box", -0.13, 0, 0.65, 0.74, 1, 0.7), ("box", 0.39, 0, 0.42, 0.22, 0.9, 0.56), *wheels(0.12, 0.3)]),
    "bicycle": Kind(1.9, (1.75, 0.62, 1.72), 0.06, 30, rider(0.08)),
    "bus": Kind(1.4, (12.3, 2.8, 3.3), 0.07, 55, [("box", 0, 0, 0.55, 1, 1, 0.9), *wheels(0.08, 0.3)]),
    "motorcycle": Kind(1.2, (2.25, 0.9, 1.55), 0.06, 30, [*rider(0.2), ("ball", 0, 0, 0.4, 0.9, 0.65, 0.4)]),
    "emergency_vehicle": Kind(1.0, (5.6, 2.1, 2.1), 0.07, 42, [
        ("box", 0, 0, 0.34, 1, 1, 0.4), ("box", -0.12, 0, 0.7, 0.72, 0.92, 0.36),
        ("box", 0.12, 0, 0.94, 0.08, 0.75, 0.12), *wheels(0.14, 0.36)]),
    "animal": Kind(0.9, (1.05, 0.42, 0.75), 0.15, 18, [
        ("ball", -0.08, 0, 0.58, 0.82, 0.9, 0.44), ("ball", 0.35, 0, 0.84, 0.3, 0.55, 0.32),
        *(("box", x, y, 0.25, 0.08, 0.2, 0.5) for x in (-0.33, 0.2) for y in (-0.25, 0.25))]),
}
# fmt: on
POST: list[Part] = [("box", 0, 0, 0.5, 1, 1, 1)]


class Thing(NamedTuple):
    """One object, placed in a scene."""

    label: str | None  # None for unlabelled clutter
    foot: np.ndarray  # the centre of its bottom face, in the sensor's frame
    size: np.ndarray
    turn: Rotation


def populate(labels: list[str | None], random: np.random.Generator) -> list[Thing]:
    """Place things so that they hide one another but never touch. Most vehicles follow the road or cross it."""
    things: list[Thing] = []
    for label in labels:
        if label:
            kind = KINDS[label]
            size = np.array(kind.size) * np.exp(kind.spread * (0.7 * random.normal() + 0.7 * random.normal(size=3)))
        else:
            size = random.uniform([0.15, 0.15, 0.6], [0.7, 0.7, 3.0])
        radius = np.hypot(*size[:2]) / 2
        for _ in range(100):
            distance = random.uniform(4 + 2 * radius, KINDS[label].farthest if label else 30)
            bearing = random.uniform(-np.pi, np.pi)
            foot = np.array([distance * np.cos(bearing), distance * np.sin(bearing), -SENSOR_HEIGHT])
            if all(np.linalg.norm(foot - other.foot) > radius + np.hypot(*other.size[:2]) / 2 for other in things):
                yaw = float(random.choice([0, 180, 90, -90], p=[0.46, 0.46, 0.04, 0.04])) + random.normal(0, 6)
                yaw = random.uniform(0, 360) if label in ("pedestrian", "animal") else yaw
                things.append(Thing(label, foot, size, Rotation.from_euler("z", yaw, degrees=True)))
                break
    return things


@functools.cache
def primitive(shape: str) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and triangles of a shape that fills the unit cube around the origin."""
    from open3d.geometry import TriangleMesh

    mesh = {
        "box": TriangleMesh.create_box().translate([-0.5] * 3),
        "ball": TriangleMesh.create_sphere(0.5, resolution=6),
        "wheel": TriangleMesh.create_cylinder(0.5, 1, resolution=12, split=1),
    }[shape]
    return np.array(mesh.vertices)[:, [0, 2, 1]], np.array(mesh.triangles, np.uint32)  # an axle lies along y


@functools.cache
def rays() -> np.ndarray:
    """(n, 6): origin and direction, ring by ring from the top."""
    up, around = (angles.ravel() for angles in np.meshgrid(ELEVATIONS, AZIMUTHS, indexing="ij"))
    directions = np.column_stack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])
    return np.hstack([np.zeros_like(directions), directions]).astype(np.float32)


def scan(things: list[Thing], random: np.random.Generator) -> np.ndarray:
    """(n, 5) float32: position, a constant intensity, and ring."""
    import open3d

    world: Any = open3d.t.geometry.RaycastingScene()  # takes NumPy arrays, which its stubs do not say
    vertices, triangles = primitive("box")
    world.add_triangles((vertices * [2 * REACH, 2 * REACH, 1] - [0, 0, SENSOR_HEIGHT + 0.5]).astype("f4"), triangles)
    for thing in things:
        for shape, *numbers in KINDS[thing.label].parts if thing.label else POST:
            vertices, triangles = primitive(shape)
            part = vertices * numbers[3:] * random.uniform(0.9, 1.1, 3) + numbers[:3]
            part = part.clip([-0.5, -0.5, 0], [0.5, 0.5, 1]) * thing.size
            world.add_triangles((thing.turn.apply(part) + thing.foot).astype("f4"), triangles)
    ranges = world.cast_rays(rays(), nthreads=1)["t_hit"].numpy()
    hits = np.flatnonzero((ranges < REACH) & (random.random(len(ranges)) > LOST_RETURNS))
    points = rays()[hits, 3:] * random.normal(ranges[hits], RANGE_NOISE)[:, None]
    return np.column_stack([points, np.full(len(hits), 100), hits // len(AZIMUTHS)]).astype("<f4")


def pose(turn: Rotation, place: np.ndarray) -> dict[str, Any]:
    return {"rotation": turn.as_quat(scalar_first=True).tolist(), "translation": place.tolist()}


def describe(name: str, time: int, things: list[Thing], random: np.random.Generator) -> list[tuple[str, dict]]:
    """One scene's records, each with the name of its table. A scene's name is also the token of its single records."""
    ego = Rotation.from_euler("ZYX", random.uniform(-1, 1, 3) * [180, 4, 4], degrees=True)
    place = random.uniform([0, 0, -20], [3000, 3000, 20])
    mount = Rotation.from_euler("z", random.uniform(-180, 180), degrees=True)
    offset = np.array([1.2, 0, SENSOR_HEIGHT])
    alone = {"prev": "", "next": ""}
    links = {"first_sample_token": name, "last_sample_token": name, "nbr_samples": 1}
    source = {"sample_token": name, "ego_pose_token": name, "calibrated_sensor_token": name, "is_key_frame": True}
    records: list[tuple[str, dict]] = [
        ("scene", {"name": name, "description": NOTICE, "log_token": "log", **links}),
        ("sample", {"scene_token": name, "timestamp": time, **alone}),
        ("ego_pose", {"timestamp": time, **pose(ego, place)}),
        ("calibrated_sensor", {"sensor_token": "roof", "camera_intrinsic": [], **pose(mount, offset)}),
        ("sample_data", {"filename": f"lidar/{name}.bin", "fileformat": "bin", "timestamp": time, **source, **alone}),
    ]
    for number, thing in enumerate(thing for thing in things if thing.label):
        token = f"{name}-{number:02}"
        # A box is a little loose, as a person would draw it, and just clears the ground.
        length, width, height = thing.size + np.array([0.15, 0.15, 0])
        centre = ego.apply(mount.apply(thing.foot + np.array([0, 0, height / 2 + 0.03])) + offset) + place
        box = {"size": [width, length, height], **pose(ego * mount * thing.turn, centre), **alone}
        unknown = {"num_lidar_pts": -1, "num_radar_pts": 0, "attribute_tokens": [], "visibility_token": ""}
        ends = {"first_annotation_token": token, "last_annotation_token": token, "nbr_annotations": 1}
        records += [
            ("instance", {"token": token, "category_token": thing.label, **ends}),
            ("sample_annotation", {"token": token, "sample_token": name, "instance_token": token, **box, **unknown}),
        ]
    return [(table, {"token": name, **record}) for table, record in records]


def simulate(folder: Path, scenes: int = 60, seed: int = 0) -> Path:
    """Write scenes of about 25 usable objects each, whole or not at all. Only an earlier simulation is replaced."""
    if scenes < 1 or seed < 0:
        raise InputError(
            f"Cannot simulate {scenes} scenes with seed {seed}. Give at least 1 scene and a seed from 0 up."
        )
    destination = Destination(folder, "simulation")
    if any(destination.folder.glob("[!.]*")) and not (destination.folder / SIMULATED).is_file():  # which would mark it
        raise InputError(f"{folder} holds something other than a simulation. Give a new folder.")
    tables: dict[str, list[dict]] = defaultdict(list, attribute=[], visibility=[])
    tables["category"] = [{"token": label, "name": label, "description": NOTICE} for label in KINDS]
    tables["sensor"] = [{"token": "roof", "channel": "LIDAR_TOP", "modality": "lidar"}]
    tables["log"] = [{"token": "log", "location": "simulated", "vehicle": "", "date_captured": "", "logfile": ""}]
    tables["map"] = [{"token": "map", "log_tokens": ["log"], "category": "semantic_prior", "filename": ""}]
    random = np.random.default_rng(seed)
    # Adding each class at a steady rate, rather than at random, spreads even the rarest over many scenes.
    rates = np.array([kind.per_scene for kind in KINDS.values()])
    totals = (np.outer(np.arange(scenes + 1), rates) + random.random(len(rates))).astype(int)
    with destination.writing() as draft:
        (draft / "lidar").mkdir()
        (draft / "data").mkdir()
        (draft / SIMULATED).write_text(f"{NOTICE}\n{scenes} scenes, seed {seed}.\n")
        for number, counts in enumerate(np.diff(totals, axis=0)):
            name = f"{SIMULATED_SCENE}{number:04}"
            rarest_first = np.repeat(list(KINDS), counts).tolist()[::-1]
            things = populate(rarest_first + [None] * CLUTTER, random)
            scan(things, random).tofile(draft / "lidar" / f"{name}.bin")
            for table, record in describe(name, number * 1_000_000, things, random):
                tables[table].append(record)
        for table, records in tables.items():
            (draft / "data" / f"{table}.json").write_text(json.dumps(records))
    return destination.folder
