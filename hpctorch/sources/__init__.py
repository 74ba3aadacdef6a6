"""Fetches the sources of packages, and reads what those sources say of themselves."""
