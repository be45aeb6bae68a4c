"""A copy is never patched where a reader could not be seen."""

import os
import re
import sys
from pathlib import Path

import pytest

from osm_pipeline._util import file_use
from osm_pipeline_tests.stewardship.edits import NO_PRODUCTS, TOWN

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux patches a copy")


def test_a_copy_is_replaced_whole_in_an_exported_folder_and_on_overlayfs(town, tmp_path, monkeypatch):
    def is_patched(files):
        """Under a system that has these files. Patching renames the spare, so its inode tells."""
        system = tmp_path / f"system-{town.sequence}"
        for name, text in {"proc/self/mountinfo": mounts, **files}.items():
            (system / name).parent.mkdir(parents=True, exist_ok=True)
            (system / name).write_text(text)
        monkeypatch.setattr(file_use, "_SYSTEM", system)
        spare = town.home.spare_file.stat().st_ino
        before = town.home.spare_file.read_bytes()
        # Unlike an open file, this keeps the inode in use without being seen, as an NFS client does.
        unseen = os.open(town.home.spare_file, os.O_PATH)
        try:
            town.announce(f"n2 v{town.sequence + 2} x1 y{town.sequence}")
            town.pipeline.update()
            is_changed = Path(f"/proc/self/fd/{unseen}").read_bytes() != before
            assert is_changed == (town.home.published_file.stat().st_ino == spare)
        finally:
            os.close(unseen)
        assert town.home.published_file.read_bytes() == town.home.store_file.read_bytes()
        return is_changed

    town.configure(NO_PRODUCTS)
    town.load(*TOWN)
    town.pipeline.refresh()
    town.pipeline.edit("node/1", set={"name": "Peak"}, actor="steward")
    home, link = town.home.path.resolve(), tmp_path / "a link"
    link.symlink_to(home.parent)
    numbers = re.findall(r"(?m)^\d+", Path("/proc/self/mountinfo").read_text())
    mounts = "".join(f"{number} 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n" for number in numbers)
    bound = f"{mounts}0 1 8:1 {home} /srv/nfs\\0404/osm rw - ext4 /dev/sda1 rw\n"

    assert is_patched({"etc/exports": f"# {home} *(ro)\n{home}-2 *(ro)\n{home}/cache \\\n  *(ro)\n"})
    assert not is_patched({"etc/exports": f"/elsewhere a(ro)\n  {home}/published\t10.0.0.0/8(ro)\n"})
    assert not is_patched({"etc/exports.d/osm.exports": f'"{link}" *(ro)\n'})
    assert not is_patched({"var/lib/nfs/etab": "/srv/nfs\\0404\t*(ro)\n", "proc/self/mountinfo": bound})
    assert not is_patched({"proc/self/mountinfo": mounts.replace("ext4", "overlay")})
