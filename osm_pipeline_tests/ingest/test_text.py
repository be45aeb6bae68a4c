import gzip
import sqlite3
from contextlib import closing

import mapbox_vector_tile
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from osm_pipeline.lineage.history import history_of
from osm_pipeline.store.live import open_store
from osm_pipeline_tests.town import Town

# Anything that XML can carry, with the characters that mean something to OPL, SQL or CSV made likely.
characters = st.sampled_from("%,= @'\"\\\n\r\t&<>;$?*20") | st.characters(
    min_codepoint=32, exclude_categories=["Cs"], exclude_characters="\ufffe\uffff"
)
texts = st.text(characters, max_size=12)
tag_sets = st.lists(
    st.builds(
        lambda tags, name: {**tags, "shop": "a", "name": name},
        st.dictionaries(texts, texts, max_size=4),
        texts,
    ),
    min_size=8,
    max_size=8,
)


def nodes(version, tag_sets):
    def escaped(text):
        return "".join(f"%{ord(character):x}%" for character in text)

    def written(tags):
        return ",".join(f"{escaped(key)}={escaped(value)}" for key, value in tags.items())

    return [f"n{id} v{version} T{written(tags)} x9.01 y47.01" for id, tags in enumerate(tag_sets, start=1)]


@pytest.mark.slow
@settings(max_examples=6)
@given(tag_sets, tag_sets)
@example(
    [{"shop": "a", "name": ",20,\U0010f600\U0001f600", "": "", "%": "%20%"}],
    [{"shop": "a", "name": "🍞 خبز\r\n", "a=b": "NULL", "\U00100002": ""}],
)
def test_any_tag_text_survives_load_diff_history_and_tiles(tmp_path_factory, loaded, edited):
    town = Town(tmp_path_factory.mktemp("text"))
    town.configure("[tiles]\nmin_zoom = 14")
    town.load(*nodes(1, loaded))
    town.apply(*nodes(2, edited))
    town.pipeline.refresh(no_publish=True)
    with open_store(town.home) as store:
        assert store.rows("SELECT map_keys(tags) FROM fact_feature ORDER BY 1") == sorted(
            (sorted(t),) for t in edited
        )
        for id, versions in enumerate(zip(loaded, edited, strict=True), start=1):
            assert tuple(version.tags for version in history_of(store, id * 10 + 1)) == versions
    with closing(sqlite3.connect(town.home.tiles_file)) as tiles:
        (data,) = tiles.execute("SELECT tile_data FROM tiles").fetchone()
    features = mapbox_vector_tile.decode(gzip.decompress(data))["shop"]["features"]
    assert [feature["properties"].get("name") for feature in features] == [tags["name"] for tags in edited]
