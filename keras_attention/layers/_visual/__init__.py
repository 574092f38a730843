"""The parts of recurrent visual attention."""
