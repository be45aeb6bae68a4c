"""From elements to feature rows: the mapping, geometry, measures, dependents and areas."""
