"""Utilities. All but `cache`, which stores rankers, are independent of the rest of the library."""
