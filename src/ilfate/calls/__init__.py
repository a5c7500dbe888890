"""What the IL alone can tell: live code, call targets and preexistence."""
