"""The sample's elements as OSM XML and osmChange documents, and its uploads as OSM changesets."""

from collections.abc import Iterable
from html import escape
from itertools import groupby

from osm_pipeline.sample.editor import Element, Tags, Upload, lon_lat
from osm_pipeline.sources.replication.state import iso_time

GENERATOR = "osm-pipeline sample"


def osm_document(elements: Iterable[Element]) -> bytes:
    return _document("osm", map(_element, elements))


def change_document(edits: Iterable[Element]) -> bytes:
    lines = []
    for action, elements in groupby(edits, _action):
        lines += [f"<{action}>", *map(_element, elements), f"</{action}>"]
    return _document("osmChange", lines)


def changeset_document(uploads: Iterable[Upload]) -> bytes:
    return _document("osm", map(_changeset, uploads))


def _document(root: str, lines: Iterable[str]) -> bytes:
    start = f'<?xml version="1.0" encoding="UTF-8"?>\n<{root} version="0.6" generator="{GENERATOR}">'
    return "\n".join([start, *lines, f"</{root}>\n"]).encode()


def _action(element: Element) -> str:
    if element.deleted:
        return "delete"
    return "create" if element.version == 1 else "modify"


def _element(element: Element) -> str:
    kind, upload = element.ref.kind, element.upload
    start = (
        f'  <{kind} id="{element.ref.id}" version="{element.version}" '
        f'timestamp="{iso_time(upload.timestamp)}" changeset="{upload.changeset}" {_mapper(upload)}'
    )
    if element.deleted:
        return f"{start}/>"
    if element.point is not None:
        lon, lat = lon_lat(element.point)
        start += f' lat="{lat:.7f}" lon="{lon:.7f}"'
    children = [
        *(f'<nd ref="{node.id}"/>' for node in element.nodes),
        *(f'<member type="{ref.kind}" ref="{ref.id}" role="{role}"/>' for ref, role in element.members),
        _tags(element.tags),
    ]
    return f"{start}>{''.join(children)}</{kind}>"


def _changeset(upload: Upload) -> str:
    time, tags = iso_time(upload.timestamp), _tags({"comment": upload.comment, "created_by": GENERATOR})
    start = f'  <changeset id="{upload.changeset}" created_at="{time}" closed_at="{time}" {_mapper(upload)}'
    return f"{start}>{tags}</changeset>"


def _mapper(upload: Upload) -> str:
    return f'uid="{upload.mapper}" user="sample_mapper_{upload.mapper}"'


def _tags(tags: Tags) -> str:
    return "".join(f'<tag k="{escape(key)}" v="{escape(value)}"/>' for key, value in tags.items())
