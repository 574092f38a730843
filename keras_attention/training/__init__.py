"""What `keras-attention train` runs. Private: its flags are the interface."""
