"""Every option, for the command and for Python."""
