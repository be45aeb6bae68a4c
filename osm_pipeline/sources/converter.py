"""A child process that converts the OSM file on standard input to OPL on standard output.

osmium holds Python's lock while it works, so only another process can parse while this one writes.
"""

import sys

import osmium

from osm_pipeline.sources.osmium_errors import text_of


def main(input_format: str, output_format: str) -> None:
    wanted = osmium.osm.NODE | osmium.osm.WAY | osmium.osm.RELATION
    try:
        with (
            osmium.io.Reader(osmium.io.File("-", input_format), wanted) as reader,
            osmium.SimpleWriter(osmium.io.File("-", output_format), overwrite=True) as writer,
        ):
            osmium.apply(reader, writer)
    except Exception as error:
        sys.exit(text_of(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
