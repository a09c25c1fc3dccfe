"""Files in and out: column mapping, quality codes and time."""
