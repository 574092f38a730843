"""The names of the files in a run directory."""

MODEL = "model.keras"
