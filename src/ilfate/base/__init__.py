"""Errors, checked buffers, files, progress, budgets and graph walks. Nothing here knows .NET."""
