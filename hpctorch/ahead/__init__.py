"""Compiling ahead of Ninja, into ccache. Upstream's own build then finds every object there, and links.

Nothing here has to succeed: whatever is left out or lost, Ninja compiles as it would have anyway.
"""
