"""Settings that TensorFlow and Keras read from the environment once, when they are imported."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

STARTUP_MESSAGE = re.compile(rb"WARNING: All log messages before absl|I\d{4} [\d:.]+ +\d+ \w+\.cc:\d+\]")


def choose_quiet_tensorflow() -> None:
    """Have Keras run on TensorFlow whatever keras.json says, and keep TensorFlow's start-up messages to itself.

    Variables that the user has set are left alone.
    """
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # or it reports the absence of a GPU as an error


@contextmanager
def without_startup_messages() -> Iterator[None]:
    """Hold back what is written to standard error, and pass on all of it but TensorFlow's notices.

    While it loads, TensorFlow's C++ code writes some notices before it has read TF_CPP_MIN_LOG_LEVEL.
    """
    if "tensorflow" in sys.modules or sys.stderr is None:
        yield
        return
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as standard_error:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(standard_error.fileno(), 2)
            held.seek(0)
            standard_error.writelines(line for line in held if not STARTUP_MESSAGE.match(line))


def make_repeatable() -> None:
    """Use the CPU with one thread per operation, so that sums come out the same on any number of cores.

    This is for the command line, notebooks and workers, whose own jobs fill the cores. A program that imports nirvana
    keeps its settings. It has an effect only before NumPy and TensorFlow are imported.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"
    choose_quiet_tensorflow()
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")
