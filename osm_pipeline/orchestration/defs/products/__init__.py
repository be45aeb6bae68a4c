"""Refreshing the products, and publishing the readers' copy."""
