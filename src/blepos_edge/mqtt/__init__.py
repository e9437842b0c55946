"""MQTT: the topics and payloads, and the connection that publishes them."""
