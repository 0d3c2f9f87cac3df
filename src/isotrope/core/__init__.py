"""The values that every other layer passes around. Nothing here imports the rest of the package."""

__version__ = "0.1.0"
