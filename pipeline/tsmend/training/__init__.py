"""From a history to a model: fault injection, losses and the trainer."""
