"""The command line, which is a thin shell over the library."""
