"""Where a package's sources come from, and what they say of themselves."""
