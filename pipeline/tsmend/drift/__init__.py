"""Takes drift out of readings, by the offsets that references show."""
