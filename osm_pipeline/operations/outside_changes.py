"""Which of the user's files have changed since a writer last read them. It goes by the state file alone."""

from osm_pipeline._util.files import stamp_of_pattern
from osm_pipeline.config.home import Home
from osm_pipeline.inputs.stamps import stamp_of_input
from osm_pipeline.store.state_file import State


def changed_inputs(home: Home, state: State) -> list[str]:
    """With those that were added to the settings, or taken out."""
    read = {name: each.stamp for name, each in state.inputs.items()}
    now = {name: stamp_of_input(home, name) for name in home.settings.inputs}
    return sorted(name for name in {*read, *now} if read.get(name) != now.get(name))


def changed_files(state: State) -> dict[str, str]:
    """For each product, one of the files that it reads or that hold its source."""
    return {
        product: file
        for product, stamps in state.product_files.items()
        for file, stamp in stamps.items()
        if stamp != stamp_of_pattern(file)
    }


def outside_stamp(home: Home, state: State | None) -> list[str]:
    """Differs once any of those files does."""
    files = sorted({file for each in state.product_files.values() for file in each}) if state else []
    return [*(stamp_of_input(home, name) for name in home.settings.inputs), *map(stamp_of_pattern, files)]
