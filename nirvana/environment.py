"""TensorFlow's settings for the command line, notebooks and workers. A program that imports nirvana keeps its own."""

import os


def make_repeatable() -> None:
    """One thread per operation: our own jobs fill the cores, and sums then come out the same on any number of them.

    It has an effect only before TensorFlow is imported.
    """
    settings = {"TF_NUM_INTRAOP_THREADS": "1", "TF_ENABLE_ONEDNN_OPTS": "0", "CUDA_VISIBLE_DEVICES": "-1"}
    settings["TF_CPP_MIN_LOG_LEVEL"] = "3"  # or it reports the absence of a GPU as an error
    for name, value in settings.items():
        os.environ.setdefault(name, value)
