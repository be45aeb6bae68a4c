"""A child process that converts the OSM file on standard input to or from OPL, on standard output.

osmium holds Python's lock while it works, so only another process can parse while this one writes.
"""

import sys
from contextlib import closing

import osmium


def reader_of(source: osmium.io.File) -> osmium.io.Reader:
    """It starts parsing at once, on threads of its own, and keeps a bounded way ahead."""
    return osmium.io.Reader(source, osmium.osm.NODE | osmium.osm.WAY | osmium.osm.RELATION)


def copy(reader: osmium.io.Reader, target: osmium.io.File, *options: str) -> None:
    """Each option is a NAME=VALUE for the target's header. The value of `box` is W,S,E,N."""
    header = osmium.io.Header()
    for name, value in (option.split("=", 1) for option in options):
        if name == "box":
            header.add_box(osmium.osm.Box(*map(float, value.split(","))))
        else:
            header.set(name, value)
    # Merging with nothing is a plain copy. SimpleWriter would abort the process after a failed write.
    with closing(osmium.io.Writer(target, header)) as writer:
        osmium.MergeInputReader().apply_to_reader(reader, writer, with_history=True)


def text_of(error: Exception) -> str:
    """osmium may quote the file and cut the quote within a character, which Python then fails to decode."""
    return error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else str(error)


def main(input_format: str, output_format: str, *options: str) -> None:
    try:
        with reader_of(osmium.io.File("-", input_format)) as reader:
            copy(reader, osmium.io.File("-", output_format), *options)
    except Exception as error:
        sys.exit(text_of(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
