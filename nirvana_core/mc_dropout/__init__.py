"""From a Keras model to Monte Carlo dropout samples and measures of uncertainty."""
