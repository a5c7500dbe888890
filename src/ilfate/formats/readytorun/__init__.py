"""ReadyToRun: the precompiled code that crossgen adds to an assembly, and the tables that describe it."""
