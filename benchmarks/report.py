"""The benchmark's tables."""


def heading(ours: str, other: str) -> None:
    print(f"\n{'':38}{ours:>11}{other:>11}{'ratio':>8}{'peak':>11}")


def row(title: str, mine: float, other: float, unit: str, peak_mb: float | None = None) -> None:
    peak = f"{peak_mb:,.0f} MB" if peak_mb else ""
    print(f"{title:38}{mine:8.2f} {unit:2}{other:8.2f} {unit:2}{mine / other:8.3f}{peak:>11}", flush=True)
