"""Keeps the products current: edges, the planner, running a plan, and watermarks."""
