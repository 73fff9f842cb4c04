"""Talking to Kafka: connections, credentials, metadata, coordinators and the tailer."""
