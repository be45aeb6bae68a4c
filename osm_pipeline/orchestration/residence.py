"""Which home has a region, when several machines or containers could claim it.

Each home has an id, and the instance remembers one of them for each region. A home that is new to the
instance and has a store takes the region over. The one before it is then refused for good.
"""

import os
import secrets
from pathlib import Path

import dagster as dg
import msgspec
from filelock import FileLock

from osm_pipeline._util.files import atomic_write, writing_in
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.orchestration import private_api
from osm_pipeline.orchestration.names import STORE_TAG
from osm_pipeline.orchestration.region import Region

HOME_TAG = "osm_pipeline/home"  # the id of the run's home, and the number of its request there
MOVED = "The region has moved to another home."
IN_FLIGHT = [
    dg.DagsterRunStatus[each] for each in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")
]
_KEY = "home"


class WrongHome(BadInput):
    """The region lives in another home than the one that this process sees."""


class _Resident(msgspec.Struct):
    id: str
    place: str  # for messages
    former: list[str] = []


def settle(instance: dg.DagsterInstance, region: Region, own_run: str | None = None) -> str:
    """Gives the home's id, or raises WrongHome if the home must leave the region alone."""
    resident, home = _resident(instance, region), region.home
    own = _id_of(home) or _give_id(home)
    if resident and resident.id == own:
        return own
    if resident and own in resident.former:
        raise WrongHome(
            f"The region has moved to {resident.place}, so its old home {_place_of(home)} does nothing.",
            "Delete the old home and reload its code location, or restore a backup into it to move back.",
        )
    if resident and not home.store_file.exists():
        raise WrongHome(
            f"{_place_of(home)} has no store, and Dagster knows the region from the home {resident.place}.",
            "Mount that home, or `osm-pipeline restore` its backup. To begin anew, launch load_job.",
        )
    if resident:  # a run that is queued for a dead machine would block the region until that is back
        unfinished = dg.RunsFilter(tags={STORE_TAG: region.tag_values}, statuses=IN_FLIGHT)
        for run in (each.dagster_run for each in instance.get_run_records(unfinished)):
            if run.run_id != own_run and _request_of(run)[0] != own:
                private_api.cancel_run(instance, run, MOVED)
    former = [*resident.former, resident.id] if resident else []
    region.remember(instance, _KEY, msgspec.json.encode(_Resident(own, _place_of(home), former)).decode())
    return own


def refusal(instance: dg.DagsterInstance, region: Region) -> dg.SkipReason | None:
    """For a tick: why it must do nothing, if this is not the region's home."""
    try:
        settle(instance, region)
    except WrongHome as error:
        return region.skip(f"Another home: {error.cause} {error.remedy}")
    return None


def admit(instance: dg.DagsterInstance, region: Region, run: dg.DagsterRun, *, loads: bool) -> dict[str, str]:
    """For a step. Raises WrongHome unless it sees the region's home. Gives the tags that the run lacks."""
    resident, home = _resident(instance, region), region.home
    own, (asker, number) = _id_of(home), _request_of(run)
    if resident and own not in resident.former:
        # A copy that was built into an image has the id, but has not counted this request.
        if not own or asker not in (None, own) or _requests(home) < number:
            raise WrongHome(
                f"This run does not see the home that the region's sensors see, which is {resident.place}.",
                f"Run it on that machine, and give a container that folder as a volume at {home.path}.",
            )
        if loads and own != resident.id and not home.store_file.exists():
            return {}  # it takes over only if the load succeeds
    own = settle(instance, region, run.run_id)
    return {} if asker else {HOME_TAG: f"{own} 0"}


def request_tags(region: Region) -> dict[str, str]:
    """Counts a sensor's request in the home, by which the run can tell that it sees the same folder."""
    home = region.home
    with writing_in(home.path), _lock(home), atomic_write(_count_file(home)) as temporary:
        temporary.write_text(str(number := _requests(home) + 1))
    return {**region.run_tags, HOME_TAG: f"{_id_of(home)} {number}"}


def is_from_another_home(run: dg.DagsterRun, region: Region) -> bool:
    return _request_of(run)[0] not in (None, _id_of(region.home))


def _request_of(run: dg.DagsterRun) -> tuple[str | None, int]:
    """A run that is executed again has the first one's tags, which say nothing of it."""
    asker, _, number = run.tags.get(HOME_TAG, "").partition(" ")
    return (asker, int(number)) if number.isdecimal() and not run.parent_run_id else (None, 0)


def _resident(instance: dg.DagsterInstance, region: Region) -> _Resident | None:
    if "DAGSTER_CLOUD_DEPLOYMENT_NAME" in os.environ:
        raise UsageError(
            "osm-pipeline cannot run on Dagster+, since its sensors and runs need Dagster's own database.",
            "Use a Dagster that you host, or run `osm-pipeline up` and read its shared table from Dagster+.",
        )
    text = region.recall(instance, _KEY)
    return msgspec.json.decode(text, type=_Resident) if text else None


def _id_of(home: Home) -> str | None:
    try:
        return home.id_file.read_text().strip()
    except FileNotFoundError:
        return None


def _give_id(home: Home) -> str:
    with writing_in(home.path), _lock(home):
        if not (own := _id_of(home)):
            with atomic_write(home.id_file) as temporary:
                temporary.write_text(own := secrets.token_hex(8))
    return own


def _requests(home: Home) -> int:
    try:
        return int(_count_file(home).read_text())
    except (FileNotFoundError, ValueError):
        return 0


def _count_file(home: Home) -> Path:
    return home.path / "locks" / "requests.txt"


def _lock(home: Home) -> FileLock:
    return FileLock(home.path / "locks" / "requests.lock")


def _place_of(home: Home) -> str:
    return f"{os.uname().nodename}:{home.path}"
