"""What the .NET compiler did with each method. Names are loaded on first use, so importing is instant."""

__version__ = "0.1.0"
