import json

import numpy as np
import pytest

from nirvana_core.data.lidar.objects import clouds, first_sweep, read_objects
from nirvana_core.data.lidar.simulate import simulate
from nirvana_core.errors import InputError

CLASSES = ["animal", "bicycle", "bus", "car", "emergency_vehicle", "motorcycle", "other_vehicle", "pedestrian", "truck"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("simulated"), scenes=12)


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.glob("[!.]*/*")}


def test_a_dozen_scenes_can_be_split_with_every_class_on_each_side(folder):
    _, kept = clouds(read_objects(folder))
    scenes, counts = kept.groupby("label")["scene"].nunique(), kept["label"].value_counts()
    assert list(scenes.index) == CLASSES
    assert scenes.min() >= 3
    assert counts.index[0] == "car"
    assert counts.max() > 8 * counts.min()


def test_it_has_thirteen_tables_that_say_it_is_simulated(folder):
    tables = {file.stem: json.loads(file.read_text()) for file in (folder / "data").iterdir()}
    assert len(tables) == 13
    assert all("Simulated" in scene["description"] for scene in tables["scene"])
    assert all(np.linalg.norm(pose["translation"]) > 10 for pose in tables["ego_pose"])


def test_boxes_come_back_standing_on_the_ground_around_their_points(folder):
    objects = read_objects(folder)
    boxes = np.stack(objects["box"])
    points, first = first_sweep(folder)
    ground = np.median(points[:, 2])
    np.testing.assert_allclose(boxes[:, 2] - boxes[:, 5] / 2, ground, atol=0.05)
    cropped = sum(map(len, objects["points"][: len(first)]))
    assert cropped > 0.6 * (points[:, 2] > ground + 0.1).sum()  # the rest is clutter


def test_the_seed_decides_every_byte(tmp_path):
    first = contents(simulate(tmp_path / "a", scenes=1))
    assert first != contents(simulate(tmp_path / "b", scenes=2, seed=1))
    assert first == contents(simulate(tmp_path / "b", scenes=1))


def test_other_data_is_never_replaced(tmp_path):
    (tmp_path / "mine.bin").touch()
    with pytest.raises(InputError, match="other than a simulation"):
        simulate(tmp_path, scenes=1)
    assert (tmp_path / "mine.bin").exists()


def test_an_interrupted_run_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("nirvana_core.data.lidar.simulate.describe", None)
    with pytest.raises(TypeError):
        simulate(tmp_path / "out", scenes=1)
    assert not contents(tmp_path / "out")


def test_simulating_again_keeps_the_users_files(tmp_path):
    simulate(tmp_path, scenes=2)
    (tmp_path / "lidar/mine.bin").touch()
    simulate(tmp_path, scenes=1)
    assert sorted(file.name for file in (tmp_path / "lidar").iterdir()) == ["mine.bin", "simulated-0000.bin"]
