"""What a steward launches by hand."""
