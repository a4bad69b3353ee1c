"""Finds the user's own code, rewrites it to call hooks, and names what it calls."""
