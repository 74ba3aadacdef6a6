"""The steps that all providers share, and those that a build has only once."""
