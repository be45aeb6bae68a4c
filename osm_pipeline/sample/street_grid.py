"""The town's street grid and what each block is used for."""

from dataclasses import dataclass

TOWN_NAME = "Sampleford"

# Streets that run north, by their distance east of the centre; and those that run east.
AVENUES = {
    -520: "Meadow Lane",
    -395: "Orchard Lane",
    -265: "Mill Lane",
    -130: "Church Lane",
    0: "Station Road",
    125: "School Lane",
    260: "Tanners Lane",
    385: "Willow Lane",
    510: "Lake Lane",
}
STREETS = {
    -290: "River Street",
    -195: "Weavers Street",
    -100: "Market Street",
    0: "High Street",
    95: "Garden Street",
    195: "Linden Street",
    290: "Railway Street",
}
COLUMNS, ROWS = list(AVENUES), list(STREETS)

# One letter a block, north at the top: Terraces, Detached houses, Park, School, Church, Empty plot.
_USES = (
    "  DTTDD ",
    "DDTTSTDD",
    "DTTTTTTD",
    "DTPTTTTD",
    "DDTCTTED",
    " DDTTD  ",
)


@dataclass(frozen=True)
class Block:
    """The land between four streets, measured to their centre lines."""

    use: str
    west: int
    south: int
    east: int
    north: int


BLOCKS = tuple(
    Block(use, COLUMNS[column], ROWS[row], COLUMNS[column + 1], ROWS[row + 1])
    for row, uses in enumerate(reversed(_USES))
    for column, use in enumerate(uses)
    if use != " "
)


def block_used_as(use: str) -> Block:
    return next(block for block in BLOCKS if block.use == use)
