"""Build PyTorch and torchvision from source on HPC clusters."""

__version__ = "0.2.0"
