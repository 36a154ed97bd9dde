"""The validator paper's own trained Robot network, and the split of the rows that its authors used."""

from typing import NamedTuple

import keras
import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import minmax_scale

from nirvana.study.members import AUTHORS_NETWORK
from nirvana.study.protocols import PUBLISHED_TEST_SHARE
from nirvana.study.study import Study
from nirvana.study.trials import Part
from nirvana_core.models.files import open_model
from nirvana_core.storage import data_folder

AUTHORS_SEED = 10


class AuthorsRun(NamedTuple):
    network: keras.Model
    train: Part
    test: Part


def authors_run(study: Study) -> AuthorsRun | None:
    """Their network with its training and test rows. None for other data or methods, or without the network's file."""
    file = data_folder() / AUTHORS_NETWORK
    if study.case.published != "robot" or not study.reproduces or not file.is_file():
        return None
    everything = Part(minmax_scale(study.data.X).astype(np.float32), study.data.y, np.arange(len(study.data.y)))
    random = np.random.RandomState(AUTHORS_SEED)
    random.permutation(len(everything.y))  # Their notebook shows some random rows before it splits, which draws this.
    train, test = train_test_split(everything.rows, test_size=PUBLISHED_TEST_SHARE, random_state=random)
    return AuthorsRun(open_model(file), everything.take(train), everything.take(test))
