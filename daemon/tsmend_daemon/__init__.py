"""The Kafka daemon and the command line."""
