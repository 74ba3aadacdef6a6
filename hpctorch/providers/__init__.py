"""A provider is one way to obtain a package, and its file has all the steps that are particular to that way."""
