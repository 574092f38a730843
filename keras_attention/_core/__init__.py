"""What every mechanism shares: checks, ids, masks and sublayers. It names no backend."""
