"""`Attention`, its presets and pooling."""
