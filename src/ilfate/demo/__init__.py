"""The real build that `ilfate demo` reads, with the licence of the .NET runtime that it contains.

Its source is tests/fixtures/till. The baseline `till-before.zip` is that without the line that sorts.
"""
