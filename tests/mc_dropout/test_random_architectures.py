"""Seeded, randomly built models, with Keras as the oracle."""

import keras
import numpy as np
import pytest
from keras import layers
from scipy import special, stats

import nirvana
from nirvana_core.mc_dropout.sampling import HEAD_PAYS_FROM, predict

PASSES = 600


class Architect:
    """Builds one model. `augmenting` models act otherwise in training, so Keras cannot sample their dropout alone."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.augmenting = seed % 3 == 0
        self.X = {}

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def width(self):
        return int(self.rng.integers(3, 9))

    def rate(self):
        return float(self.rng.uniform(0.1, 0.5))

    def new_input(self, name, values):
        self.X[name] = values
        return keras.Input(values.shape[1:], dtype=values.dtype.name, name=name)

    def numbers(self, *shape):
        return self.rng.normal(size=(HEAD_PAYS_FROM, *shape)).astype(np.float32)

    def table(self, name):
        x = self.new_input(name, self.numbers(self.width()))
        normalise = layers.Normalization()
        normalise.adapt(3 * self.X[name] + 1)
        return x, self.pick(normalise, layers.GaussianNoise(1) if self.augmenting else layers.Identity())(x)

    def image(self, name):
        x = hidden = self.new_input(name, self.numbers(6, 6, 2))
        if self.augmenting:
            hidden = self.pick(layers.RandomFlip(), layers.RandomTranslation(0.3, 0.3))(hidden)
        hidden = layers.Conv2D(self.width(), 3, activation="relu")(hidden)
        hidden = self.pick(layers.SpatialDropout2D(self.rate()), layers.MaxPooling2D())(hidden)
        return x, self.pick(layers.Flatten(), layers.GlobalAveragePooling2D())(hidden)

    def tokens(self, name):
        x = self.new_input(name, self.rng.integers(0, 9, size=(HEAD_PAYS_FROM, 4)))
        if self.pick(True, False):
            recurrent = self.pick(layers.LSTM, layers.GRU, layers.SimpleRNN)(self.width(), dropout=self.rate())
            return x, recurrent(layers.Embedding(9, 4, mask_zero=True)(x))
        hidden = layers.Embedding(9, 4)(x)
        hidden = layers.MultiHeadAttention(2, 3, dropout=self.rate())(hidden, hidden)
        return x, layers.GlobalMaxPooling1D()(layers.TimeDistributed(layers.Dense(3))(hidden))

    def block(self, x):
        dense = layers.Dense(x.shape[-1], self.pick("relu", "tanh", "gelu", None), use_bias=self.pick(True, False))
        dropout = self.pick(layers.Dropout, layers.Dropout, layers.GaussianDropout, layers.AlphaDropout)(self.rate())
        return self.pick(
            lambda: dense(x),
            lambda: dense(dropout(x)),
            lambda: x + dropout(dense(x)),
            lambda: dense(dense(x)),
            lambda: keras.Sequential([dense, dropout])(x),
            lambda: layers.BatchNormalization(trainable=self.augmenting)(x),
            lambda: layers.LayerNormalization()(x),
        )()

    def model(self):
        names = self.pick(["x"], ["x"], ["speed", "angle"])
        inputs, parts = zip(*(self.pick(self.table, self.image, self.tokens)(name) for name in names), strict=True)
        hidden = layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
        for _ in range(self.rng.integers(3)):
            hidden = self.block(hidden)
        for _ in range(self.rng.integers(1, 3)):
            hidden = layers.Dropout(self.rate())(layers.Dense(self.width(), self.pick("elu", "sigmoid"))(hidden))
        width, activation, self.meaning = self.pick(
            (3, "softmax", lambda output: output),
            (4, None, lambda output: special.softmax(output, axis=1)),
            (1, "sigmoid", lambda output: np.hstack([1 - output, output])),
            (1, None, lambda output: output),
        )
        model = keras.Model(list(inputs), layers.Dense(width, activation, use_bias=self.pick(True, False))(hidden))
        for weight in model.trainable_weights:  # so that no bias is 0
            weight.assign_add(self.rng.normal(0, 0.1, weight.shape))
        return model


@pytest.mark.filterwarnings("ignore:The structure of `inputs`")
@pytest.mark.parametrize("seed", range(10))
def test_a_random_model_is_read_and_sampled_as_keras_does(seed):
    keras.utils.set_random_seed(seed)
    architect = Architect(seed)
    model, X = architect.model(), architect.X
    expected = architect.meaning(model(X, training=False).numpy())
    np.testing.assert_allclose(predict(model, X), expected, atol=1e-5)
    np.testing.assert_allclose(nirvana.sample(model, X, passes=1, rate=1e-14)[0], expected, atol=1e-5)

    alone = nirvana.sample(model, {name: part[:1] for name, part in X.items()}, PASSES)
    np.testing.assert_allclose(nirvana.sample(model, X, 5)[:, :1], alone[:5], atol=1e-5)
    if not architect.augmenting:
        repeated = {name: np.repeat(part[:1], PASSES, axis=0) for name, part in X.items()}
        theirs = architect.meaning(model(repeated, training=True).numpy())
        assert stats.ks_2samp(alone[:, 0, 0].round(4), theirs[:, 0].round(4)).pvalue > 0.001
