"""The feed from a Kafka topic."""
