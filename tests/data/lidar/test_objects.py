import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from nirvana.cases import BUILT_IN, own_case
from nirvana_core.data.lidar.kitti import drives, recording_days
from nirvana_core.data.lidar.objects import clouds, first_sweep, is_lidar, read_objects, write_objects
from nirvana_core.data.lidar.simulate import simulate
from nirvana_core.data.lidar.sweeps import Sweep
from nirvana_core.errors import InputError

# The camera's (right, down, ahead) is the sensor's (-y, -z, x). The car is 10 m ahead and 2 m to the right.
CALIBRATION = "R0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
CAR = "Car 0 0 0 0 0 0 0 1.5 2 4 2 1.5 10 -1.5707963"
LABELS = [CAR, "DontCare" + " -1" * 14, "Tram 0 0 0 0 0 0 0 3 2 9 0 1 60 0"]
INSIDE = [[11.9, -2, -0.1], [8.1, -2.9, -1.4], [10, -1.1, -0.7]]
OUTSIDE = [[10, -3.5, -0.7], [10, 2, -0.7], [10, -2, 0.3], [np.nan, 0, 0]]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def velodyne(points):
    return np.column_stack([points, np.ones(len(points))]).astype("<f4").tobytes()


def assert_same(left, right):
    pd.testing.assert_frame_equal(left.drop(columns="points"), right.drop(columns="points"))
    for ours, theirs in zip(left["points"], right["points"], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.fixture
def kitti(tmp_path):
    """Three frames, of which the first and the last are of one drive."""
    root = tmp_path / "kitti"
    for frame in ("000000", "000001", "000002"):
        write(root / f"training/calib/{frame}.txt", CALIBRATION)
        write(root / f"training/label_2/{frame}.txt", "\n".join(LABELS))
        write(root / f"training/velodyne/{frame}.bin", velodyne(OUTSIDE + INSIDE))
    write(root / "mapping/train_rand.txt", "3,1,2")
    write(root / "mapping/train_mapping.txt", "day b_sync 1\nday a_sync 5\nday a_sync 9\n")
    return root


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("simulated"), scenes=4)


@pytest.fixture
def lyft(simulated, tmp_path):
    return Path(shutil.copytree(simulated, tmp_path / "lyft"))


@pytest.mark.parametrize(
    ("name", "keys"), [("kitti_object", ["frame"]), ("kitti_tracking", ["sequence", "frame"]), ("lyft_scene", [])]
)
def test_every_real_box_holds_the_points_counted_without_open3d(real, name, keys):
    objects, counts = read_objects(real(name)), pd.read_csv(real(name) / "counts.csv", dtype=dict.fromkeys(keys, str))
    if keys:
        objects = objects.assign(sequence=objects["scene"]).sort_values(keys, kind="stable")
    assert list(objects["label"]) == list(counts["class"])
    np.testing.assert_allclose(objects["points"].map(len), counts["points"], atol=1)


def test_lyfts_own_tables_are_understood_and_their_missing_sweep_is_named(real):
    with pytest.raises(InputError, match=r"lidar/host-a101_lidar1_\d+\.bin is missing"):
        read_objects(real("lyft_native_stub"))


@given(seed=st.integers(0, 1000))
def test_a_tilted_box_holds_the_points_that_were_put_inside_it(tmp_path_factory, seed):
    random = np.random.default_rng(seed)
    turn, centre, size = Rotation.random(rng=random), random.uniform(-80, 80, 3), random.uniform(0.3, 12, 3)
    local = random.choice([-0.9, -0.51, -0.49, 0, 0.2, 0.49, 0.51], (500, 3))
    points = (turn.apply(local * size) + centre).astype("f4")
    write(file := tmp_path_factory.mktemp("sweep") / "0.bin", velodyne(points))
    [crop] = Sweep(file, 4, ["car"], ["0"], centre[None], size[None], turn.as_matrix()[None]).crops()
    np.testing.assert_array_equal(crop, points[(np.abs(local) < 0.5).all(axis=1)])


@pytest.mark.parametrize("start", ["", "training"])
def test_kitti_objects_are_in_the_sensor_frame_and_grouped_by_drive(kitti, start):
    objects = read_objects(kitti / start)
    assert list(objects["label"]) == ["Car", "Tram"] * 3
    assert dict(zip(objects["frame"], objects["scene"], strict=True)) == {"000000": "a", "000001": "b", "000002": "a"}
    assert objects["track"].is_unique
    np.testing.assert_array_equal(objects["points"][0], np.float32(INSIDE), strict=True)
    assert objects["points"][1].shape == (0, 3)
    np.testing.assert_allclose(objects["box"][0], [10, -2, -0.75, 4, 2, 1.5, 0], atol=1e-6)


def test_without_the_mapping_frames_are_grouped_by_their_calibration(kitti):
    shutil.rmtree(kitti / "mapping")
    write(kitti / "training/calib/000001.txt", CALIBRATION.replace("1 0 0 0\n", "1 0 0 0.01\n"))
    with pytest.warns(UserWarning, match="2 recording day"):
        assert read_objects(kitti).groupby("frame")["scene"].first().tolist() == ["day-1", "day-2", "day-1"]


def test_real_calibrations_tell_the_day_that_the_mapping_gives(real):
    root = real("kitti_object") / "training"
    frames = sorted(file.stem for file in (root / "label_2").glob("*.txt"))
    dates = [drive[:10] for drive in drives(root, frames)]
    assert pd.factorize(np.array(recording_days(root, frames)))[0].tolist() == pd.factorize(np.array(dates))[0].tolist()


def test_cropping_replaces_only_its_own_file(kitti, tmp_path):
    write_objects(kitti, write_objects(kitti, tmp_path / "objects.parquet"))
    write(tmp_path / "mine.parquet", "mine")
    with pytest.raises(InputError, match="not written by this command"):
        write_objects(kitti, tmp_path / "mine.parquet")
    assert (tmp_path / "mine.parquet").read_text() == "mine"


def test_tracking_files_are_read_with_other_keys_and_as_windows_saves_them(tmp_path):
    calibration = CALIBRATION.replace("R0_rect:", "R_rect").replace("Tr_velo_to_cam:", "Tr_velo_cam")
    for sequence in ("0000", "0001"):
        for folder, text in {"calib": calibration, "label_02": f"0 7 {CAR}\n\n1 7 {CAR} \n"}.items():
            write(tmp_path / folder / f"{sequence}.txt", "\ufeff" + text.replace("\n", "\r\n"))
        for frame in ("000000", "000001"):
            write(tmp_path / "velodyne" / sequence / f"{frame}.bin", velodyne(INSIDE + OUTSIDE))
    objects = read_objects(tmp_path)
    assert list(objects["scene"]) == ["0000", "0000", "0001", "0001"]
    assert list(objects["track"]) == ["0000/7", "0000/7", "0001/7", "0001/7"]
    assert list(objects["points"].map(len)) == [3] * 4


def test_a_sweep_that_kitti_itself_lost_is_only_a_warning(tmp_path):
    write(tmp_path / "calib/0001.txt", CALIBRATION)
    write(tmp_path / "label_02/0001.txt", f"176 7 {CAR}\n177 7 {CAR}")
    write(tmp_path / "velodyne/0001/000176.bin", velodyne(INSIDE))
    with pytest.warns(UserWarning, match=r"lacks .*000177\.bin"):
        assert list(read_objects(tmp_path)["frame"]) == ["000176"]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("training/velodyne/000001.bin", None, "000001.bin is missing"),
        ("training/calib/000001.txt", None, "000001.txt is missing"),
        ("training/calib/000001.txt", "R0_rect: 1 0 0 0 1 0 0 0 1", "000001.txt needs .* Tr_velo_to_cam"),
        ("training/label_2/000001.txt", f"{CAR}\nCar 1 2 3", "Line 2 of .*000001.txt"),
        ("training/label_2/000001.txt", CAR.replace(".", ","), "Line 1 of .*000001.txt"),
        ("training/label_2/000001.txt", CAR.encode("utf-16"), "not UTF-8"),
        ("mapping/train_rand.txt", "1", "does not cover"),
    ],
)
def test_a_missing_or_damaged_kitti_file_is_named(kitti, file, content, message):
    (kitti / file).unlink()
    if content:
        write(kitti / file, content)
    with pytest.raises(InputError, match=message):
        read_objects(kitti)


@pytest.mark.parametrize(
    ("table", "content", "message"),
    [
        ("scene", None, "scene.json is missing"),
        ("ego_pose", '[{"token": ', "ego_pose.json is not a JSON list"),
        ("instance", "[]", "instance.json has no record"),
        ("sample_annotation", "[]", "no labelled boxes"),
        ("sample_data", "[]", "no LIDAR_TOP sweep"),
    ],
)
def test_a_missing_or_damaged_table_is_named(lyft, table, content, message):
    (lyft / f"data/{table}.json").unlink()
    if content:
        write(lyft / f"data/{table}.json", content)
    assert is_lidar(lyft)
    with pytest.raises(InputError, match=message):
        read_objects(lyft)


@pytest.mark.parametrize(
    ("tables", "sweeps"),
    [("train_data", "train_lidar"), ("v1.01-train/v1.01-train", "v1.01-train/lidar"), ("v1.0/v1.0", "lidar")],
)
def test_other_folder_names_give_the_same_objects(simulated, tmp_path, tables, sweeps):
    shutil.copytree(simulated / "data", tmp_path / tables)
    shutil.copytree(simulated / "lidar", tmp_path / sweeps)
    write((tmp_path / tables).with_name("test_data") / "scene.json", "[]")
    assert_same(read_objects(tmp_path), read_objects(simulated))


def test_simulated_sweeps_are_marked_under_any_name(lyft, tmp_path, monkeypatch):
    monkeypatch.setenv("NIRVANA_DATA", str(tmp_path))
    as_lyft = BUILT_IN["lidar-lyft"].as_found()
    assert (as_lyft.heading, as_lyft.published) == ("lidar-lyft (simulated)", "")
    for path in (lyft, lyft / "data", tmp_path, write_objects(lyft, tmp_path / "objects.parquet")):
        assert own_case("mine", tmp_path, data=[str(path)], kind="points").as_found().heading == "mine (simulated)"
    (lyft / "SIMULATED.txt").unlink()
    assert BUILT_IN["lidar-lyft"].as_found() == BUILT_IN["lidar-lyft"]


def test_only_key_frames_of_the_roof_lidar_are_read(simulated, lyft):
    tables = {name: json.loads((lyft / f"data/{name}.json").read_text()) for name in ("sample_data", "sensor")}
    record = tables["sample_data"][0] | {"filename": "lidar/other.bin"}
    tables["sample_data"] += [record | {"token": "a", "is_key_frame": False}]
    tables["sample_data"] += [record | {"token": "b", "calibrated_sensor_token": "side"}]
    tables["sensor"] += [{"token": "side", "channel": "LIDAR_FRONT_LEFT"}]
    mounts = json.loads((lyft / "data/calibrated_sensor.json").read_text())
    tables["calibrated_sensor"] = [*mounts, mounts[0] | {"token": "side", "sensor_token": "side"}]
    for name, records in tables.items():
        write(lyft / f"data/{name}.json", json.dumps(records))
    assert_same(read_objects(lyft), read_objects(simulated))


def test_sweeps_with_another_number_of_values_a_point_are_refused(lyft):
    for file in lyft.rglob("*.bin"):
        points = np.fromfile(file, "<f4").reshape(-1, 5)
        file.unlink()
        points[: len(points) // 5 * 5, :4].tofile(file)  # whose size is also that of whole points of five values
    with pytest.raises(InputError, match="does not hold 5 float32 values a point"):
        read_objects(lyft)


def test_an_unknown_layout_says_what_was_expected(tmp_path):
    pd.DataFrame({"label": [1]}).to_parquet(tmp_path / "table.parquet")
    write(tmp_path / "table.csv", "label\n1\n")
    for path in (tmp_path, *tmp_path.iterdir()):
        assert not is_lidar(path)
        with pytest.raises(InputError, match=r"scene\.json.*velodyne"):
            read_objects(path)


def test_a_partial_last_point_is_reported_every_time_and_the_rest_is_read(kitti):
    write(kitti / "training/velodyne/000000.bin", velodyne(INSIDE)[:-5])
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"000000\.bin ends in a partial point"):
            np.testing.assert_array_equal(read_objects(kitti)["points"][0], np.float32(INSIDE[:2]))


def test_only_changed_scenes_are_cropped_again(kitti, monkeypatch, tmp_path):
    monkeypatch.setenv("NIRVANA_CACHE", str(tmp_path / "cache"))
    scenes = read_objects(kitti).scene.nunique()
    write(kitti / "training/velodyne/000001.bin", velodyne(OUTSIDE + OUTSIDE[:3]))
    assert list(read_objects(kitti).query("label == 'Car'")["points"].map(len)) == [3, 3, 0]
    write(kitti / "training/label_2/000001.txt", CAR.replace("Car", "Van"))
    assert read_objects(kitti)["label"].iloc[-1] == "Van"
    assert len({entry.stem for entry in tmp_path.glob("cache/*/*")}) == scenes + 2


def test_a_cache_hit_imports_no_heavy_library(kitti):
    read_objects(kitti)
    code = "import sys, nirvana_core.data.lidar.objects as o; o.read_objects(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, kitti], text=True).split()
    assert not {"open3d", "tensorflow", "keras"} & set(modules)


def test_a_share_takes_whole_scenes_of_any_larger_share(simulated):
    few, half, everything = (read_objects(simulated, share) for share in (0.01, 0.5, 1))
    assert [objects["scene"].nunique() for objects in (few, half, everything)] == [1, 2, 4]
    assert set(few["scene"]) < set(half["scene"])
    assert_same(half, everything[everything["scene"].isin(half["scene"])].reset_index(drop=True))
    with pytest.raises(InputError, match="at most 1"):
        read_objects(simulated, 10)


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_parquet_file_reads_as_its_folder_does(kitti, tmp_path, share):
    file = write_objects(kitti, tmp_path / "objects.parquet")
    assert is_lidar(file)
    assert_same(read_objects(file, share), read_objects(kitti, share))
    np.testing.assert_array_equal(first_sweep(file)[0], np.float32(INSIDE))


def test_the_first_sweep_is_whole(kitti):
    points, boxes = first_sweep(kitti)
    np.testing.assert_array_equal(points, np.float32(OUTSIDE + INSIDE))
    assert list(boxes["label"]) == ["Car", "Tram"]


def line(count):
    """Points whose x is their place in the scan."""
    return np.outer(np.arange(count), [1, 0, 0]).astype("f4") + np.float32([0, 7, -2])


@given(counts=st.lists(st.sampled_from([0, 19, 20, 100, 333, 334, 2000]), max_size=4), seed=st.integers(0, 99))
def test_clouds_are_centred_ordered_samples_that_ignore_their_neighbours(counts, seed):
    objects = pd.DataFrame({"points": [line(count) for count in counts]}, index=range(10, 10 + len(counts)))
    inputs, kept = clouds(objects, seed)
    assert list(kept.index) == [10 + row for row, count in enumerate(counts) if count >= 20]
    assert (inputs.shape, inputs.dtype) == ((len(kept), 333, 3), np.float32)
    for cloud, (row, points) in zip(inputs, kept["points"].items(), strict=True):
        places = cloud[:, 0] + (len(points) - 1) / 2
        assert set(places) <= set(range(len(points)))
        assert len(set(places)) == min(len(points), 333)
        assert (np.diff(places) >= 0).all()
        assert not cloud[:, 1:].any()
        np.testing.assert_array_equal(clouds(objects.loc[[row]], seed)[0][0], cloud)
