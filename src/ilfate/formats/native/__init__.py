"""Native images and their symbol files. ELF, PE and Mach-O sit behind `NativeImage` and `SymbolFile`."""
