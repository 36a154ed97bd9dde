import pandas as pd
import pytest

from nirvana_core.data.images import read_groups
from nirvana_core.errors import InputError

NAMES = pd.Series(["cat/a.jpg", "cat/b.jpg", "dog/c.jpg", "dog/d.jpg"])
CLEAN = "file,group\ncat/a.jpg,north\ncat/b.jpg,south\ndog/c.jpg,north\ndog/d.jpg,south\n"


def read(folder, text, names=NAMES, column=None):
    (folder / "index.csv").write_text(text, encoding="utf-8")
    groups, notes = read_groups(folder / "index.csv", names, column, {})
    return None if groups is None else pd.factorize(groups)[0], notes


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("file,group", "\ufeffFile,Drive "),
        "Pets\n\n" + CLEAN,
        CLEAN.replace("/", "\\"),
        CLEAN.replace("cat/", "./cat/").replace("dog/", "C:\\pets\\dog\\"),
        CLEAN.replace("cat/", "").replace("dog/", ""),
        CLEAN.replace("north", "North ", 1),
        CLEAN.replace("north", "1.0", 1).replace("north", "1").replace("south", "2"),
        CLEAN + "cat/a.jpg,north\ndog/deleted.jpg,north\nbird/a.jpg,south\n",
    ],
)
def test_an_index_as_people_save_it_gives_the_same_groups(tmp_path, text):
    groups, notes = read(tmp_path, text)
    assert (groups.tolist(), notes) == ([0, 1, 0, 1], [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(".jpg", ""), 'lists "cat/a".*lacks "cat/a.jpg"'),
        (CLEAN + "cat/a.jpg,south\n", "two groups"),
        (CLEAN.replace("file", "picture"), '"file"'),
    ],
)
def test_an_index_that_cannot_be_followed_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_a_file_name_that_fits_two_images_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"cat/a\.jpg or dog/a\.jpg"):
        read(tmp_path, "file,group\na.jpg,north\n", pd.Series(["cat/a.jpg", "dog/a.jpg"]))


def test_images_without_a_group_stand_alone_and_are_reported(tmp_path):
    groups, notes = read(tmp_path, CLEAN.replace("south", ""))
    assert groups.tolist() == [0, 1, 0, 2]
    assert notes == ["2 image(s) have no group in index.csv, such as cat/b.jpg."]
    groups, notes = read(tmp_path, CLEAN.replace("group", "farm"))
    assert groups is None
    assert "each image is split on its own" in notes[0]
    assert read(tmp_path, CLEAN.replace("group", "farm"), column="farm")[0].tolist() == [0, 1, 0, 1]
