"""Finds out which libraries a torch really loads, and which variables the network needs."""
