"""From samples to a prediction and measures of its uncertainty. This needs no TensorFlow."""

import numpy as np
import pandas as pd

from nirvana_core.errors import InputError

TINY = np.float32(1e-30)


def _summed_entropy(probabilities: np.ndarray, scratch: np.ndarray | None = None) -> np.ndarray:
    """The entropies of all passes added up, in bits. (passes, classes, rows) -> (rows,)."""
    terms = np.maximum(probabilities, TINY, out=scratch)
    np.log2(terms, out=terms)
    terms *= probabilities
    return -terms.sum(axis=0).sum(axis=0)


def measure(samples: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of `quantify`, from samples that are known to be valid."""
    passes = len(samples)
    samples = np.ascontiguousarray(samples.transpose(0, 2, 1))  # NumPy is slow on a short last axis, so rows go last
    mean = samples.sum(axis=0, dtype=np.float64) / passes
    deviations = samples - mean.astype(samples.dtype)
    variance = np.einsum("pcr,pcr->cr", deviations, deviations).sum(axis=0, dtype=np.float64) / (passes * len(mean))
    if len(mean) == 1:
        entropy = np.log2(2 * np.pi * np.e * np.maximum(variance, TINY)) / 2
        return {"prediction": mean[0], "entropy": entropy, "variance": variance}

    votes = (samples == samples.max(axis=1, keepdims=True)).sum(axis=0, dtype=np.int32)
    second, first = np.partition(mean, -2, axis=0)[-2:]
    entropy = np.maximum(_summed_entropy(mean[None]), 0)
    return {
        "prediction": mean.argmax(axis=0),
        "confidence": first,
        "entropy": entropy,
        "variance": variance,
        "mutual_information": np.maximum(entropy - _summed_entropy(samples, scratch=deviations) / passes, 0),
        "margin": first - second,
        "variation_ratio": 1 - votes.max(axis=0) / passes,
    }


def quantify(samples: np.ndarray) -> pd.DataFrame:
    """One row per input, from samples of shape (passes, rows, classes).

    Entropy is that of the mean softmax, in bits. Variance is per class over the passes, averaged over the classes.
    A regression's samples give the mean, the variance, and the entropy of a normal distribution with that variance.

    >>> quantify(np.array([[[1.0, 0.0]], [[0.0, 1.0]]]))[["entropy", "variance", "variation_ratio"]].values
    array([[1.  , 0.25, 0.5 ]])
    """
    samples = np.asarray(samples)
    if samples.ndim != 3 or not len(samples):
        raise InputError(f"Samples must have shape (passes, rows, classes), not {samples.shape}.")
    samples = samples if samples.dtype == np.float32 else samples.astype(np.float64)
    if samples.shape[-1] > 1 and not (np.allclose(samples[0].sum(axis=-1), 1, atol=1e-2) and (samples[0] >= 0).all()):
        raise InputError("Samples must be probabilities that sum to 1 over the classes. Apply a softmax to logits.")
    return pd.DataFrame(measure(samples), copy=False)
