"""conda environments, and the packages that conda and pip put into them."""
