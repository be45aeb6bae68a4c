"""Which home has a region, when several machines or containers could claim it.

Each home has an id, and the instance remembers one of them for each region. A home that is new to the
instance and has a store takes the region over at its first tick. If that store is the same, as after a
restore, the home before it is refused from then on. Otherwise that home can come back and win.
"""

import os
import secrets
from pathlib import Path

import dagster as dg
import msgspec
from filelock import FileLock
from msgspec.structs import replace

from osm_pipeline._util.files import atomic_write, writing_in
from osm_pipeline.config.home import Home
from osm_pipeline.errors import BadInput, UsageError
from osm_pipeline.orchestration import private_api
from osm_pipeline.orchestration.names import LOAD_JOB, STORE_TAG
from osm_pipeline.orchestration.region import Region
from osm_pipeline.store.state_file import read_state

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
    store: str | None = None
    requests: int = 0
    former: list[str] = []  # the ids that are refused
    displaced: list[str] = []  # those that gave way to another store


def settle(instance: dg.DagsterInstance, region: Region, own_run: str | None = None) -> str:
    """For a tick or a load. Gives the home's id, or raises WrongHome if it must leave the region alone."""
    resident, home = _resident(instance, region), region.home
    own, state = _id_of(home) or _give_id(home), read_state(home)
    store = state.store_id if state else None
    if not resident:
        _record(instance, region, _Resident(own, _place_of(home), store))
    elif resident.id == own:
        if _requests(home) < resident.requests:  # the count was lost
            _count(home, resident.requests)
        if store and store != resident.store:
            _record(instance, region, replace(resident, store=store))
    else:
        _refuse_if_former(resident, home)
        if not home.store_file.exists():
            raise WrongHome(
                f"{_place_of(home)} has no store, and Dagster knows the region from {resident.place}.",
                "Mount that home, or `osm-pipeline restore` its backup. To begin anew, launch load_job.",
            )
        # A run that is queued for a dead machine would block the region until that is back.
        unfinished = dg.RunsFilter(tags={STORE_TAG: region.tag_values}, statuses=IN_FLIGHT)
        for run in (each.dagster_run for each in instance.get_run_records(unfinished)):
            if run.run_id != own_run and _request_of(run)[0] != own:
                private_api.cancel_run(instance, run, MOVED)
        new = replace(resident, id=own, place=_place_of(home), store=store, requests=0)
        is_final = store in (None, resident.store) or own in resident.displaced
        (new.former if is_final else new.displaced).append(resident.id)
        _record(instance, region, new)
    return own


def refusal(instance: dg.DagsterInstance, region: Region) -> dg.SkipReason | None:
    """For a tick: why it must do nothing, if this is not the region's home."""
    try:
        settle(instance, region)
    except WrongHome as error:
        return region.skip(f"Another home: {error.cause} {error.remedy}")
    return None


def admit(instance: dg.DagsterInstance, region: Region, run: dg.DagsterRun) -> dict[str, str]:
    """For a step. Raises WrongHome unless it sees the region's home. Gives the tags it lacks."""
    resident, home = _resident(instance, region), region.home
    own, (asker, number) = _id_of(home), _request_of(run)
    if not resident:
        own = settle(instance, region)
    else:
        _refuse_if_former(resident, home)
        if own and own != resident.id and not asker and _loads(region, run):
            return {}  # it takes over only if the load succeeds
        # A copy that was built into an image has the id, but has not counted the latest requests.
        if own != resident.id or asker not in (None, own) or _requests(home) < max(number, resident.requests):
            raise WrongHome(
                f"This run does not see the home that the region's sensors see, which is {resident.place}.",
                f"Run it on that machine, and give a container that folder as a volume at {home.path}. "
                "A home that was just restored or loaded must wait for its sensors' first tick.",
            )
    return {} if asker else {HOME_TAG: f"{own} 0"}


def confirm(instance: dg.DagsterInstance, region: Region, run: dg.DagsterRun) -> None:
    """After a step's work, so that it reports no results if the region has moved meanwhile."""
    if _loads(region, run):
        settle(instance, region, run.run_id)
    else:
        admit(instance, region, run)


def request_tags(instance: dg.DagsterInstance, region: Region) -> dict[str, str]:
    """Counts a sensor's request in the home and in the instance, which tells later runs from a copy's."""
    home = region.home
    own, number = _id_of(home), _count(home)
    if (resident := _resident(instance, region)) and resident.id == own:
        _record(instance, region, replace(resident, requests=number))
    return {**region.run_tags, HOME_TAG: f"{own} {number}"}


def _refuse_if_former(resident: _Resident, home: Home) -> None:
    if _id_of(home) in resident.former:
        raise WrongHome(
            f"The region has moved to {resident.place}, so the home {_place_of(home)} does nothing.",
            f"To take the region back, delete {home.id_file}. Or take the home out of its code location.",
        )


def _loads(region: Region, run: dg.DagsterRun) -> bool:
    return run.job_name == region.named(LOAD_JOB)


def _record(instance: dg.DagsterInstance, region: Region, resident: _Resident) -> None:
    region.remember(instance, _KEY, msgspec.json.encode(resident).decode())


def _count(home: Home, at_least: int = 0) -> int:
    with writing_in(home.path), _lock(home), atomic_write(_count_file(home)) as temporary:
        temporary.write_text(str(number := max(_requests(home) + 1, at_least)))
    return number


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
