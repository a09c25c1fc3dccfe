"""Files to topics and topics to files, for `replay` and `export`."""
