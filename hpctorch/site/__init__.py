"""Reads a profile's files, checks them, and turns them into a Site."""
