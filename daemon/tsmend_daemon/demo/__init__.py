"""The whole job on bundled data and an embedded broker."""
