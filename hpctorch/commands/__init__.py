"""One module for each command. None of them prints."""
