"""Feature ranking and subset search."""
