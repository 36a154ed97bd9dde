"""Settings that TensorFlow and Keras read from the environment once, when they are imported."""

import os


def choose_quiet_tensorflow() -> None:
    """Have Keras run on TensorFlow whatever keras.json says, and keep TensorFlow's start-up messages to itself.

    Variables that the user has set are left alone.
    """
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # or it reports the absence of a GPU as an error


def make_repeatable() -> None:
    """Use the CPU with one thread per operation, so that sums come out the same on any number of cores.

    This is for the command line, notebooks and workers, whose own jobs fill the cores. A program that imports nirvana
    keeps its settings. It has an effect only before TensorFlow is imported.
    """
    choose_quiet_tensorflow()
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")
