"""What a workspace stores, and whether that is still true of its files."""
