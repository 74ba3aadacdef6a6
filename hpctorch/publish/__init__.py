"""Writes the scripts and modulefiles by which jobs use a build, and opens the build to other users."""
