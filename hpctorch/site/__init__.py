"""Profiles: text in, a Site out."""
