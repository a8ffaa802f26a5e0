"""The release number, which every worker of a cluster must share with the client."""

__version__ = "0.3.0"
