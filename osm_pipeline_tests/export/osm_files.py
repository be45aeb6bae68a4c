"""Reads and merges OSM files with osmium, as the tools that take them do."""

import subprocess

import osmium

from osm_pipeline_tests.command import run
from osm_pipeline_tests.needs import program


def pbf(home, out, *options):
    run(home, "export", "pbf", out, *options)
    return out


def osc(home, out, since):
    run(home, "export", "osc", out, "--since", since)
    return out


def elements_in(path, versions=False):
    """Each element's content by its name, such as w1, in the file's order."""

    def content(each):
        if each.is_node():
            parts = each.location.x, each.location.y
        elif each.is_way():
            parts = [node.ref for node in each.nodes]
        else:
            parts = [(member.type, member.ref, member.role) for member in each.members]
        return dict(each.tags), parts, each.version if versions else None

    return {f"{each.type_str()}{each.id}": content(each) for each in osmium.FileProcessor(path)}


def header_of(path):
    with osmium.io.Reader(path, osmium.osm.NOTHING) as reader:
        names = ("base_url", "sequence_number", "timestamp")
        return tuple(reader.header().get(f"osmosis_replication_{name}") for name in names)


def applied(extract, *diffs):
    """What `osmium apply-changes` makes of them, in one call."""
    out = extract.with_name(f"then-{extract.name}")
    subprocess.run([program("osmium"), "apply-changes", extract, *diffs, "-O", "-o", out], check=True)
    return out
