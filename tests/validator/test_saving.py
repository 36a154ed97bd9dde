import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import keras
import lightgbm
import numpy as np
import pandas as pd
import pytest
from generated_logs import by_flow, xy
from keras import layers

import nirvana
from nirvana_core.errors import InputError
from nirvana_core.validator.reference_models import ReferenceModels

RELEASED = Path(__file__).parents[1] / "released"
ADDED = ["prediction", "p_wrong", "flagged", "entropy", "variance"]
X, Y = xy(900, slow=True)


@pytest.fixture(scope="module")
def validator():
    validator = nirvana.Validator(by_flow, {"fault": 0.05}).fit(X[:300], Y[:300]).calibrate(X[300:600], Y[300:600])
    return validator.update(X[600:700], Y[600:700])


@pytest.fixture(scope="module")
def saved(validator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    validator.save(folder)
    return folder


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def test_loading_refits_nothing_and_gives_the_same_validator(validator, saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(ReferenceModels, "fit")
        patch.delattr(lightgbm, "train")
        loaded = nirvana.load(saved, by_flow)
    pd.testing.assert_frame_equal(loaded.explain(X), validator.explain(X), check_exact=True)
    assert (loaded.promise_, loaded.report(), loaded.miss_rate) == (
        validator.promise_,
        validator.report(),
        {"fault": 0.05},
    )
    unchanged = validator.with_threshold(miss_rate=0.1)
    assert loaded.update(X[700:], Y[700:]).promise_ == unchanged.update(X[700:], Y[700:]).promise_


def test_a_model_that_is_not_keras_must_be_brought_and_be_the_same(saved):
    with pytest.raises(InputError, match=r"not stored with it \(by_flow\)"):
        nirvana.load(saved)
    with pytest.raises(InputError, match="not the model that the validator was calibrated for"):
        nirvana.load(saved, lambda X: by_flow(X + 0.2))


def test_saving_loses_no_file_of_the_users(validator, saved, tmp_path, monkeypatch):
    folder = shutil.copytree(saved, tmp_path / "v", ignore=shutil.ignore_patterns(".*"))
    (folder / "notes.txt").write_text("mine")
    monkeypatch.chdir(folder)
    validator.save(".")
    assert Path("notes.txt").read_text() == "mine"

    (folder / "report.md").write_text("my remarks")
    (tmp_path / "validator.json").write_text('{"format": 1, "mine": true}')
    for place, message in ((folder, "report.md was not written by this command"), (tmp_path, "is not a validator")):
        before = contents(place)
        with pytest.raises(InputError, match=message):
            validator.save(place)
        assert contents(place) == before


def test_a_tilde_is_the_home_folder(validator, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    validator.save("~/v")
    assert (tmp_path / "v/validator.json").exists()
    assert nirvana.load("~/v", by_flow).promise_ == validator.promise_


def test_a_kill_while_saving_keeps_the_old_validator_and_its_leftovers_go_with_the_next_save(
    validator, saved, tmp_path
):
    folder = shutil.copytree(saved, tmp_path / "v")
    program = f"""
import os, pathlib, signal
from nirvana_core.validator import folder
with folder.check_destination({str(folder)!r}).writing() as draft:
    (draft / "arrays.npz").write_text("rows")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -signal.SIGKILL
    assert nirvana.load(folder, by_flow).promise_ == validator.promise_
    validator.save(folder)
    assert list(tmp_path.rglob("arrays.npz")) == [folder / "arrays.npz"]


@pytest.mark.parametrize("damage", ["overwritten", "cut", "gone"])
@pytest.mark.parametrize(
    "file",
    [
        *(f"format1/{name}" for name in ("model.keras", "rows.npz", "validator.json")),
        *(f"format2/{name}" for name in ("model.keras", "arrays.npz", "state.json", "validator.json")),
    ],
)
def test_a_damaged_validator_is_refused(file, damage, tmp_path):
    folder = shutil.copytree((RELEASED / file).parent, tmp_path / "v")
    path = folder / Path(file).name
    content = path.read_bytes()
    middle = len(content) * 2 // 3
    path.write_bytes(content[:middle] + (b"?" * 64 + content[middle + 64 :] if damage == "overwritten" else b""))
    if damage == "gone":
        path.unlink()
    with pytest.raises(InputError, match=r"is damaged|has no validator\.json"):
        nirvana.load(folder)


def test_loading_refuses_code_edits_and_later_formats(saved, tmp_path):
    folder = shutil.copytree(RELEASED / "format1", tmp_path / "v")
    keras.Sequential([keras.Input((5,)), layers.Lambda(lambda x: x)]).save(folder / "model.keras")
    with pytest.raises(InputError, match="Lambda layer"):
        nirvana.load(folder)
    np.savez(folder / "rows.npz", train_X=np.array([print], object))
    with pytest.raises(InputError, match="damaged"):
        nirvana.load(folder)
    (folder / "validator.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="later release"):
        nirvana.load(folder)
    header = shutil.copytree(saved, tmp_path / "edited") / "validator.json"
    header.write_text(header.read_text().replace('"confidence": 0.9', '"confidence": 0.99'))
    with pytest.raises(InputError, match=r"validator\.json has changed"):
        nirvana.load(header.parent, by_flow)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("format1", "The evidence: 27 errors"),
        ("format1-log", "A log gets an estimate"),
        ("format1-regression", "off by more than 0.8"),
        ("format1-groups", "The evidence: 29 groups with errors"),
        ("format1-python", "at most 20.0% of the errors"),
    ],
)
def test_format_1_opens_whole_and_can_be_saved_in_its_place(name, words, tmp_path):
    """The reference models are fitted anew by today's method, so the flags are close to the old ones, not equal."""
    expected = pd.read_csv(RELEASED / f"{name}.csv")
    rows, folder = expected.drop(columns=ADDED), shutil.copytree(RELEASED / name, tmp_path / "v")
    before, validator = contents(folder), nirvana.load(folder)
    found = validator.check(rows)
    assert contents(folder) == before
    assert words in validator.report()
    unchanged = ["prediction", "entropy", "variance"]
    pd.testing.assert_frame_equal(found[unchanged], expected[unchanged], atol=1e-4, check_dtype=False)
    assert (found.p_wrong - expected.p_wrong).abs().mean() < 0.16
    assert (found.flagged == expected.flagged).mean() >= 0.7
    assert validator.promise_.kind == ("estimate" if name == "format1-log" else "guarantee")

    validator.save(folder)
    assert not (folder / "rows.npz").exists()
    pd.testing.assert_frame_equal(nirvana.load(folder).check(rows), found)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("format2", None),
        ("format2-log", None),
        ("format2-python", lambda X: by_flow(X[["flow"]])),
        ("format3", None),
        ("format4", None),
    ],
)
def test_a_released_format_opens_with_the_answers_that_it_was_saved_with(name, model, tmp_path):
    expected = pd.read_csv(RELEASED / f"{name}.csv").fillna({"reason": ""})
    nirvana.load(RELEASED / name, model).save(tmp_path)
    for folder in (RELEASED / name, tmp_path):
        found = nirvana.load(folder, model).explain(expected)
        pd.testing.assert_frame_equal(found[ADDED], expected[ADDED], atol=1e-4, check_dtype=False)
        # Formats 2 and 3 named an input for each flag, with or without evidence.
        reasons = [
            table.reason.str.replace("" if "4" in name else ", going by .*", "", regex=True)
            for table in (found, expected)
        ]
        assert list(reasons[0]) == list(reasons[1])
    updated = nirvana.load(tmp_path, model).update(expected, expected.state)
    assert updated.promise_.kind == ("estimate" if updated.error_rate else "long run")


def test_a_stored_pointnet_opens_with_the_answers_that_it_was_saved_with():
    network = nirvana.open_model(RELEASED / "pointnet.keras")
    np.testing.assert_allclose(network(np.arange(15.0).reshape(1, 5, 3) / 10), [[0.43556944, 0.56443059]], atol=1e-6)


def test_a_keras_validator_refuses_another_model():
    model = nirvana.open_model(RELEASED / "format2/model.keras")
    assert nirvana.load(RELEASED / "format2", model).model is model
    model.set_weights([-weights for weights in model.get_weights()])
    with pytest.raises(InputError, match="not the model that the validator was calibrated for"):
        nirvana.load(RELEASED / "format2", model)
