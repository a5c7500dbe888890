"""The compiler's and the trimmer's warnings, traced to the user's own lines."""
