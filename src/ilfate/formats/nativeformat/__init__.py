"""The tables that the .NET compilers leave in an image for the runtime, and their encodings."""
