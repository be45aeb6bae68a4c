"""What lies over upstream's data, or stops it: corrections, cases, guards, holds and removals."""
