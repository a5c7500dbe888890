"""From whatever the user names to a manifest of the files of one build."""
