"""A child process that converts the OSM file on standard input to OPL on standard output.

osmium holds Python's lock while it works, so only another process can parse while this one writes.
"""

import sys

import osmium


def main(input_format: str, output_format: str) -> None:
    wanted = osmium.osm.NODE | osmium.osm.WAY | osmium.osm.RELATION
    try:
        with (
            osmium.io.Reader(osmium.io.File("-", input_format), wanted) as reader,
            osmium.SimpleWriter(osmium.io.File("-", output_format), overwrite=True) as writer,
        ):
            osmium.apply(reader, writer)
    except Exception as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
