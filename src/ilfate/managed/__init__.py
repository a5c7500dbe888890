"""Assemblies, method identity, display names and patterns."""
