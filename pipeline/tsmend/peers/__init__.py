"""A series' peers: the few other series, on any sensor, that best predict it."""
