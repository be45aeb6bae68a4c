"""Reads /metrics as Prometheus would."""

from prometheus_client.parser import text_string_to_metric_families


def samples_in(response):
    """By name without the prefix, or by a tuple of that and its labels' values, in their names' order."""
    assert response.status_code == 200, response.text
    found = {}
    for family in text_string_to_metric_families(response.text):
        for sample in family.samples:
            labels = [value for _, value in sorted(sample.labels.items()) if value]
            name = sample.name.removeprefix("osm_pipeline_")
            found[(name, *labels) if labels else name] = sample.value
    return found


def stage_counts(samples):
    """A refresh goes by its product's name."""
    return {key[1]: value for key, value in samples.items() if key[0] == "stage_duration_seconds_count"}
