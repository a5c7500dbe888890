"""TRANSITION: old names, until their users have switched."""

from ilfate.backends.sizes import names_methods as names_methods
