"""The feed from an MQTT broker."""
