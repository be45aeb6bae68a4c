import json
import threading
from collections import Counter
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from osm_pipeline_tests.export.homes import RUN_ID, publish, rows
from osm_pipeline_tests.export.lineage_models import check_run_event


def events_in(path):
    events = [json.loads(line) for line in path.read_text().splitlines()]
    for event in events:
        check_run_event(event)
        assert "/spec/2-0-2/" in event["schemaURL"]
        # The models ask for neither the zone nor the scheme.
        assert datetime.fromisoformat(event["eventTime"]).tzinfo and event["producer"].startswith("pkg:")
    return events


def facts(event):
    return {tag["key"]: tag["value"] for tag in event["run"]["facets"]["tags"]["tags"]}


@contextmanager
def endpoint(status):
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append((self.path, self.headers["Authorization"], body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def test_every_change_set_refresh_and_reconciliation_is_a_run(sample, export, out):
    export(sample, "openlineage", out)
    events = events_in(out)
    starts, ends = events[::2], events[1::2]
    for start, end in zip(starts, ends, strict=True):
        assert (start["eventType"], end["eventType"]) == ("START", "COMPLETE")
        assert start["run"]["runId"] == end["run"]["runId"]
        assert start["eventTime"] <= end["eventTime"]
    assert len({end["run"]["runId"] for end in ends}) == len(ends)
    assert Counter(end["job"]["name"] for end in ends) == {
        "change_set.initial_load": 1,
        "change_set.replication": 12,
        **dict(rows(sample, "SELECT 'refresh.' || product, count(*) FROM refresh_log GROUP BY 1")),
        "reconcile": 1,
    }
    (terrace,) = (end for end in ends if facts(end).get("sequence") == "4")
    assert (facts(terrace)["features_created"], facts(terrace)["run_id"]) == ("8", RUN_ID)
    assert terrace["outputs"][0]["facets"]["version"]["datasetVersion"] == "5"
    assert "ODbL" in terrace["outputs"][0]["facets"]["documentation"]["description"]
    ranking = next(end for end in ends if end["job"]["name"] == "refresh.area_ranking")
    assert "area_stats" in [each["name"] for each in ranking["inputs"]]
    assert ends[-1]["inputs"][0]["inputFacets"]["dataQualityAssertions"]["assertions"][0]["success"]


def test_the_models_notice_a_broken_event(sample, export, out):
    export(sample, "openlineage", out, "--since", 12)
    whole = out.read_text().splitlines()[1]
    for old, new in (
        ('"COMPLETE"', '"DONE"'),
        ('"runId": "', '"runId": "x'),
        ('"namespace"', '"space"'),
        ('"_producer"', '"producer"'),
        ("TagsRunFacet", "TagsJobFacet"),
        ('"eventTime": "', '"eventTime": "at '),
    ):
        with pytest.raises((AssertionError, KeyError, ValueError)):
            check_run_event(json.loads(whole.replace(old, new)))


def test_a_later_export_repeats_the_same_events(sample, export, out):
    export(sample, "openlineage", out)
    everything = events_in(out)
    export(sample, "openlineage", out, "--since", 11)
    assert events_in(out) == [each for each in everything if int(facts(each)["change_set_id"]) > 11]


def test_a_failed_refresh_is_a_failed_run(town, export, out):
    town.configure("[products.broken]\nsql = \"SELECT error('no such luck') AS x FROM fact_feature\"")
    town.load("n1 v1 x1 y1 Tshop=bakery")
    town.pipeline.refresh()
    export(town.home, "openlineage", out)
    (failed,) = (event for event in events_in(out) if event["eventType"] == "FAIL")
    assert failed["job"]["name"] == "refresh.broken"
    assert "no such luck" in failed["run"]["facets"]["errorMessage"]["message"]
    assert failed["outputs"] == []


def test_the_endpoint_gets_what_the_file_gets(town, export, out, monkeypatch):
    town.load("n1 v1 x1 y1 Tshop=bakery")
    assert "nowhere to send" in export(publish(town.home), "openlineage", exit_code=2)
    monkeypatch.setenv("OPENLINEAGE_API_KEY", "token")
    with endpoint(201) as (host, received):
        town.configure(f'[openlineage]\nurl = "http://{host}/catalog"\nnamespace = "town"')
        export(town.home, "openlineage", out)
        assert received == []
        export(town.home, "openlineage")
    assert received == [("/catalog/api/v1/lineage", "Bearer token", event) for event in events_in(out)]
    assert received[0][2]["job"]["namespace"] == "town"


@pytest.mark.parametrize(("status", "exit_code"), [(401, 3), (503, 5)])
def test_a_failing_endpoint_is_named_without_its_password(town, export, status, exit_code):
    town.load("n1 v1 x1 y1 Tshop=bakery")
    with endpoint(status) as (host, _):
        town.configure(f'[openlineage]\nurl = "http://user:sesame@{host}"\nretries = 0')
        printed = export(publish(town.home), "openlineage", exit_code=exit_code)
    assert host in printed
    assert "sesame" not in printed


def test_a_disabled_client_is_not_taken_for_success(sample, export, out, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_DISABLED", "true")
    assert "switched off" in export(sample, "openlineage", out, exit_code=2)
