"""Turns values, exceptions and changes to objects into what the journal keeps, and back."""
