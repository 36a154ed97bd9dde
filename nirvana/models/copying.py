"""A model's copy with weights of its own, to train on without changing the original."""

import copy

import keras

from nirvana.mc_dropout import tracing
from nirvana.mc_dropout.architecture import Snapshot, architecture_key
from nirvana.mc_dropout.replica import frozen_copy


def _from_config(model: keras.Model) -> keras.Model:
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    return clone


def _by_saving(model: keras.Model, snapshot: Snapshot) -> keras.Model:
    """Keras' `deepcopy` saves a model and opens it, for which it must be told of the user's classes and functions."""
    with keras.saving.custom_object_scope({code.__name__: code for code in snapshot.user_code()}):
        return copy.deepcopy(model)


def _with_new_variables(model: keras.Model, snapshot: Snapshot) -> keras.Model:
    """The result can be run and trained, but like its original it cannot be saved."""
    replacements = {id(variable): copy.deepcopy(variable) for variable in model.variables}
    for value in snapshot.attributes:
        if isinstance(value, keras.random.SeedGenerator):
            generator = replacements[id(value)] = copy.copy(value)
            generator.state = replacements[id(value.state)]
    result = frozen_copy(model, replacements)
    result.train_function = result.test_function = result.predict_function = None  # those were traced for the original
    return result


def copy_of(model: keras.Model) -> keras.Model:
    """A model with the same layers and loss, and its own copy of the weights."""
    snapshot = Snapshot(model)
    with tracing.LOCK:  # new layers draw seeds, which would disturb a network that another thread is building
        if architecture_key(model, snapshot) is not None:  # its config and its weights are all there is to it
            result = _from_config(model)
        else:
            try:
                return _by_saving(model, snapshot)
            except (TypeError, ValueError, NotImplementedError):  # such as a subclassed model without get_config
                result = _with_new_variables(model, snapshot)
    if model.compiled and (not result.compiled or result.optimizer is model.optimizer):
        optimizer = model.optimizer and type(model.optimizer).from_config(model.optimizer.get_config())
        result.compile(optimizer, model.loss)
    return result
