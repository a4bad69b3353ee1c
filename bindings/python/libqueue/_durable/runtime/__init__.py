"""Executes a run: turns what the hooks see into steps, and refuses the effects that they miss."""
