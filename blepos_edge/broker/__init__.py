"""The MQTT broker: a connection that keeps itself up, the topics, and publishing without waiting."""
