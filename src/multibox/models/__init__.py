"""Networks, the spec that describes them, the presets and the model file."""
