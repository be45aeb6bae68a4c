"""An order of places in which neighbours lie together."""

LEVELS = 22  # cells of about 10 m


def hilbert_sql(lon: str, lat: str) -> tuple[str, str]:
    """Columns to add to a query, and the expression over them to order by."""
    cells = 1 << LEVELS
    columns = (
        f"(({lon} + 180) / 360 * {cells - 1})::BIGINT AS cell_x, "
        f"(({lat} + 90) / 180 * {cells - 1})::BIGINT AS cell_y"
    )
    # The running value is the index so far, followed by two bits for how the curve is turned.
    quadrant = "((cell_x >> level) & 1) * 2 + ((cell_y >> level) & 1)"
    index = f"""
        list_reduce(range({LEVELS - 1}, -1, -1),
                    lambda so_far, level: (so_far >> 2) * 16 + {_steps()}[(so_far & 3) * 4 + {quadrant} + 1],
                    0::BIGINT)"""
    return columns, index


def _steps() -> list[int]:
    """For each turn and quadrant: the next two bits of the index, then the next turn."""
    mirrored, transposed = 2, 1
    steps = []
    for turn in range(4):
        for x, y in ((0, 0), (0, 1), (1, 0), (1, 1)):
            if turn & mirrored:
                x, y = 1 - x, 1 - y
            if turn & transposed:
                x, y = y, x
            next_turn = turn if y else turn ^ transposed ^ (mirrored * x)
            steps.append(((3 * x) ^ y) * 4 + next_turn)
    return steps
