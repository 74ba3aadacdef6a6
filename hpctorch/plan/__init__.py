"""Site and Facts in, a Plan out. Nothing here reads the machine."""
