"""Between Kafka records and the engine's columns. `codec.Codec` is the way in."""
