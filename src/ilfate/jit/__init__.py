"""What the JIT did: live and saved traces, compilations and inlining decisions."""
