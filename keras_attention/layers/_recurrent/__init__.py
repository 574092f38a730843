"""The recurrent encoder, the cells and the decoder that runs them."""
