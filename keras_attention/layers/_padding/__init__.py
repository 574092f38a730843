"""Which steps are padding: exact, or stopped with the remedy, and never guessed."""
