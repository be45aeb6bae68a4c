"""Reading the outside world: extracts, change files, state files and feeds."""
