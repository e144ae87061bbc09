"""The ground station: fleet keys, the broker, learning and model roll-out, missions and the console."""
