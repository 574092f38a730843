"""Atomic files, format versions and the numbered versions of an export."""
