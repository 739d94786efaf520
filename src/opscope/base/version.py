"""The version number. It is in the lowest layer so that every layer can put it in what it writes."""

__version__ = "0.1.0"
