"""The embedded server. It loads SavedModels, and imports no model code."""
