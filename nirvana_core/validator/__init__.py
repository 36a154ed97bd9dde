"""From a model's predictions to flags on those that should not be trusted."""
