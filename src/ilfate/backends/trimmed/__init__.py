"""What ILLink did with a build, and why."""
