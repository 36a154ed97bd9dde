import io
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from generated import plant
from keras import layers
from PIL import Image

import nirvana
from nirvana.command import main
from nirvana_core.data.lidar.simulate import simulate
from nirvana_core.validator.inputs import Inputs

FIT = ["--label", "state", "--drop", "strain", "--profile", "smoke"]
ADDED = ["prediction", "p_wrong", "flagged", "reason", "entropy", "variance"]


def table(text):
    return pd.read_csv(io.StringIO(text), keep_default_na=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    plant(1500).to_csv(folder / "plant.csv", index=False)
    plant(300, 1).to_csv(folder / "new.csv", index=False)
    assert main(["fit", str(folder / "plant.csv"), *FIT, "--out", str(folder / "v")]) == 0
    return folder


def test_check_gives_each_row_in_order_as_python_does_in_another_process(folder):
    done = subprocess.run(
        [sys.executable, "-m", "nirvana", "check", folder / "v", folder / "new.csv"],
        capture_output=True,
        text=True,
        check=True,
    )
    found, new = table(done.stdout), plant(300, 1)
    pd.testing.assert_frame_equal(found[list(new)], new)
    found["variance"] = pd.to_numeric(found.variance)
    pd.testing.assert_frame_equal(found[ADDED], nirvana.load(folder / "v").explain(new), atol=1e-5, check_dtype=False)
    assert done.stderr.startswith(f"Flagged {found.flagged.sum()} of 300 rows")
    assert "drifted" not in done.stderr


def test_a_european_file_with_other_column_order_and_no_label_gives_the_same(folder, run, tmp_path):
    text = plant(300, 1)[["mode", "heat", "level", "flow"]].to_csv(
        sep=";", decimal=",", index=False, lineterminator="\r\n"
    )
    (tmp_path / "eu.csv").write_bytes(f"Pump report\r\n\r\n{text}".encode("utf-8-sig"))
    clean, european = (table(run("check", folder / "v", file)[1]) for file in (folder / "new.csv", tmp_path / "eu.csv"))
    pd.testing.assert_frame_equal(clean[ADDED], european[ADDED])


def test_odd_rows_are_flagged_with_their_reason_and_text_stays_text(folder, run, tmp_path):
    (tmp_path / "odd.csv").write_text(
        'flow,level,heat,mode,note\n30,2,70,turbo,=1+1\nn/a?,2,70,auto,"a,""b"""\n900,2,70,auto,-5\n,2,70,auto,x\n'
    )
    found = table(run("check", folder / "v", tmp_path / "odd.csv")[1])
    assert found.flagged.all()
    assert list(found.reason) == [
        'unseen category "turbo" in mode',
        'unreadable value "n/a?" in flow',
        "far from the training data in flow",
        "missing value in flow",
    ]
    assert list(found.note) == ["'=1+1", 'a,"b"', "-5", "x"]


def test_sorting_gating_and_drift(folder, run, tmp_path):
    plant(300, 1).assign(heat=lambda rows: rows.heat + 5).to_csv(tmp_path / "hot.csv", index=False)
    status, out, err = run("check", folder / "v", tmp_path / "hot.csv", "--sort", "--fail-above", "0.05")
    found = table(out)
    assert (status, len(found)) == (3, 300)
    assert found.flagged.is_monotonic_decreasing
    assert found.p_wrong[~found.reason.str.startswith("far")].is_monotonic_decreasing
    assert "drifted from the calibration rows, most in heat" in err
    statuses = [
        run("check", folder / "v", file, "--fail-on-drift")[0] for file in (tmp_path / "hot.csv", folder / "new.csv")
    ]
    assert statuses == [3, 0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit plant.csv --label stat --out v", 'Did you mean "state"?'),
        ("fit plant.csv --out v", "--label"),
        ("fit absent.csv --label state --out v", "no file or folder"),
        ("fit plant.csv --label state --out .", "is not a validator"),
        ("fit plant.csv --label state --out v --miss-rate 10", "not a share"),
        ("fit plant.csv --label state --out v --model new.csv", "Cannot open new.csv as a Keras model"),
        ("fit plant.csv --label state --out plant.csv/v", "plant.csv is a file"),
        ("fit plant.csv --label state --out v --miss-rate fault=2", "not a share"),
        ("check v new.csv --miss-rate 0.1 --flag-share 0.2", "not allowed with"),
        ("fit plant.csv --label state --out v --miss-rate 0.2 --error-rate 0.01", "not allowed with"),
        ("check v - --flag-share 0.1", "cannot serve a stream"),
        ("check v new.csv --history plant.csv", "holds no monitor's history"),
        ("check v new.csv --miss-rate falt=0.1", 'Did you mean "fault"?'),
        ("update v absent.csv", "no file or folder"),
        ("check v short.csv", '"level"'),
        ("check . new.csv", "is not a validator"),
        ("reproduce --cases robo", 'Did you mean "robot"?'),
        ("reproduce --cases swat --out elsewhere", "iTrust"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(folder, run, monkeypatch, words, message):
    monkeypatch.chdir(folder)
    plant(5).drop(columns="level").to_csv("short.csv", index=False)
    before = (folder / "v/arrays.npz").stat().st_mtime_ns
    status, out, err = run(*words.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert (folder / "v/arrays.npz").stat().st_mtime_ns == before


def test_timestamps_make_the_split_go_by_time(run, tmp_path):
    log = plant(900).assign(when=pd.date_range("2024-01-01", periods=900, freq="h").strftime("%d/%m/%Y %H:%M"))
    log.sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv", index=False)
    _, out, _ = run("fit", tmp_path / "log.csv", *FIT, "--out", tmp_path / "v")
    assert "an estimate, not a guarantee" in out
    calibration = nirvana.load(tmp_path / "v").calibration_.policy.record.truth
    np.testing.assert_array_equal(calibration, (log.state == "ok")[-len(calibration) :])


def test_a_numeric_target_is_a_regression_whose_tiny_values_are_printed(run, tmp_path):
    plant(900).assign(strain=lambda rows: 1e-7 * rows.strain).to_csv(tmp_path / "tiny.csv", index=False)
    options = "--label", "strain", "--drop", "state", "--tolerance", "7e-8", "--profile", "smoke", "--network"
    assert "off by more than 7e-08" in run("fit", tmp_path / "tiny.csv", *options, "--out", tmp_path / "v")[1]
    found = table(run("check", tmp_path / "v", tmp_path / "tiny.csv")[1])
    assert found.prediction.corr(found.strain) > 0.4
    assert (found.variance > 0).all()


def test_own_model_gets_a_promise_only_with_calibration_rows_and_a_mismatch_is_named(run, tmp_path):
    for name, seed in (("train", 0), ("unseen", 1)):
        plant(900, seed).assign(state=lambda rows: np.where(rows.flow + rows.heat / 5 > 44, "ok", "fault")).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    model = keras.Sequential([keras.Input((3,)), layers.Dense(1, "sigmoid")])
    model.set_weights([np.array([[4.0], [0], [0]]), np.zeros(1)])
    model.save(tmp_path / "own.keras")
    common = (
        "fit",
        tmp_path / "train.csv",
        *FIT,
        "--drop",
        "mode",
        "--model",
        tmp_path / "own.keras",
        "--out",
        tmp_path / "v",
    )
    _, out, err = run(*common, "--scale", "standard")
    assert "No promise" in out
    assert "mismatch" not in err
    assert "90% confidence" in run(*common, "--scale", "standard", "--calibration", tmp_path / "unseen.csv")[1]
    assert "also training rows" in run(*common, "--calibration", tmp_path / "train.csv")[2]
    unscaled = run(*common)[2]
    assert "likely a mismatch: check --scale" in unscaled
    assert "far less with --scale standard" in unscaled
    assert 'with --classes "fault" "ok"' in run(*common, "--scale", "standard", "--classes", "ok", "fault")[2]


def test_a_folder_of_images_with_a_model_of_pixels(run, tmp_path):
    rng = np.random.default_rng(0)
    for label, level in (("dark", 110), ("light", 140)):
        (tmp_path / "images" / label).mkdir(parents=True)
        for number in range(30):
            Image.fromarray(rng.normal(rng.normal(level, 12), 5, (12, 12, 3)).astype(np.uint8)).save(
                tmp_path / f"images/{label}/{number}.png"
            )
    (tmp_path / "images/dark/broken.png").write_text("no image")
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), layers.GlobalAveragePooling2D(), layers.Dropout(0.1), layers.Dense(1, "sigmoid")]
    )
    model.set_weights([np.full((3, 1), 0.1), np.full(1, -37.5)])
    model.save(tmp_path / "own.keras")
    assert run("fit", tmp_path / "images", "--model", tmp_path / "own.keras", "--out", tmp_path / "v")[0] == 0
    found = table(run("check", tmp_path / "v", tmp_path / "images")[1]).set_index("file")
    assert found.reason["dark/broken.png"] == "unreadable image"
    assert (found.prediction == found.label).mean() > 0.75


def test_a_large_image_reaches_the_model_with_all_its_pixels_and_channels(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(512, 512, 4), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "large.png")
    np.testing.assert_array_equal(Inputs("images", [], (512, 512, 4)).read([tmp_path / "large.png"]).X[0], pixels)


def test_a_model_of_integers_gets_nine_digits_exactly(run, tmp_path):
    known = list(range(123_456_701, 123_456_731))
    parts = np.random.default_rng(0).choice(known, 100)
    pd.DataFrame({"part": parts, "odd": parts % 2}).to_csv(tmp_path / "parts.csv", index=False)
    lookup = layers.IntegerLookup(vocabulary=known, output_mode="one_hot")
    model = keras.Sequential([keras.Input((1,), dtype="int64"), lookup, layers.Dense(1, "sigmoid", use_bias=False)])
    model.layers[-1].set_weights([np.array([0, *(np.array(known) % 2 - 0.5)])[:, None]])
    model.save(tmp_path / "own.keras")
    run("fit", tmp_path / "parts.csv", "--label", "odd", "--model", tmp_path / "own.keras", "--out", tmp_path / "v")
    assert list(table(run("check", tmp_path / "v", tmp_path / "parts.csv")[1]).prediction) == list(parts % 2)


def test_a_lidar_folder(run, tmp_path):
    sweeps = simulate(tmp_path / "sweeps", scenes=12)
    _, printed, notes = run("fit", sweeps, "--profile", "smoke", "--out", tmp_path / "v")
    assert "groups with errors" in printed
    assert "These sweeps are simulated" in notes
    found, objects = table(run("check", tmp_path / "v", sweeps)[1]), nirvana.read_objects(sweeps)
    assert list(found.label) == list(objects.label)
    assert list(found.reason == "fewer than 20 points") == list(objects.points.map(len) < 20)


def test_lidar_data_with_one_scene_is_too_little_to_split(real, run, tmp_path):
    assert "too few objects to split" in run("fit", real("lyft_scene"), "--out", tmp_path / "v")[2]
