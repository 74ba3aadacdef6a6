"""Scripts that run in the target Python, which may be as old as 3.7 and has no hpctorch."""
