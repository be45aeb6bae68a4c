"""A curve through the world on which neighbouring places mostly stay together."""

import numpy as np

from osm_pipeline._util.arrays import Floats, Ints

_SPREAD = (
    (16, 0x0000FFFF0000FFFF),
    (8, 0x00FF00FF00FF00FF),
    (4, 0x0F0F0F0F0F0F0F0F),
    (2, 0x3333333333333333),
    (1, 0x5555555555555555),
)


def z_order(lon: Floats, lat: Floats, bits: int) -> Ints:
    """Each point's place on the curve, from `bits` of each axis. NaN counts as zero."""
    places = np.zeros(len(lon), np.int64)
    for shift, degrees in enumerate((lon, lat)):
        cells = ((np.nan_to_num(degrees).clip(-180, 180) + 180) * (2**bits / 361)).astype(np.int64)
        for step, mask in _SPREAD:
            cells = (cells | cells << step) & mask
        places |= cells << shift
    return places
