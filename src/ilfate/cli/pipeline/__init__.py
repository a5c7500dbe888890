"""The parts of `ilfate ci`: its steps, and what it does in GitHub Actions."""
