"""Turns a Site and Facts into a Plan. Nothing here reads the machine."""
