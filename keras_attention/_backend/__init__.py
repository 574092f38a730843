"""The only code below the text and export packages that asks which Keras backend is running."""
