"""Processes and files. Only this package starts a process."""
