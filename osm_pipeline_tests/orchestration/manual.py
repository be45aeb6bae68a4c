"""The YAML of the manual's pages on Dagster. Each block's first line names its job or its file."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def yaml_blocks(page):
    blocks = re.findall(r"^```yaml\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)
    by_name = {re.match(r"# (\S+)\n", text)[1]: text for text in blocks}
    assert len(by_name) == len(blocks)
    return by_name
