"""The command line: argument parsing and printing only. One module per command."""
