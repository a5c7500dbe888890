"""EventPipe's nettrace format, versions 4 to 6. It is read as a stream, since a live trace is one."""
