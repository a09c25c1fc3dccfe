"""Streaming repair with no I/O and no clock: columns in, columns out."""
