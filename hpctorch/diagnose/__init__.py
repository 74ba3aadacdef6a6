"""Finds out why a build will fail or has failed, and which libraries a torch really loads."""
