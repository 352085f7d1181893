"""The real tenant service in a child process, on SQLite, driven over loopback."""

import contextlib
import json
import signal
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.embedding.support import PATIENCE, server_process
from tests.support import TERMINATED, send_signal

for package in ("aiosqlite", "fastapi", "prometheus_client", "sqlalchemy", "uvicorn"):
    pytest.importorskip(package)
httpx = pytest.importorskip("httpx")

from prometheus_client.parser import text_string_to_metric_families  # noqa: E402

from examples.tenant_service.__main__ import main  # noqa: E402

AS_IT_IS = [sys.executable, "-W", "error", "-m", "examples.tenant_service"]
RIGGED = [sys.executable, "-W", "error", "-m", "tests.examples.rigged_tenant_service"]
NAMES = "acme,globex,queued,flooded,flaky,hog,small,ageing"


def eventually(get):
    deadline = time.monotonic() + PATIENCE
    while not (result := get()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


class Service:
    def __init__(self, server, http, folder):
        self.server = server
        self.http = http
        self.folder = folder

    def get(self, tenant, path):
        return self.http.get(path, headers={"X-Tenant": tenant})

    def post(self, tenant, path, body=None):
        return self.http.post(path, headers={"X-Tenant": tenant}, json=body)

    def texts(self, tenant):
        return [event["text"] for event in self.get(tenant, "/events?count=500").json()]

    def start_export(self, tenant):
        return self.post(tenant, "/exports").json()["url"]

    def finished(self, tenant, url):
        return eventually(lambda: (response := self.get(tenant, url)).status_code != 202 and response)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        name = f"kerosene_{name}"
        [value] = [s.value for each in families for s in each.samples if (s.name, s.labels) == (name, labels)]
        return value

    def sql(self, statement):
        with contextlib.closing(sqlite3.connect(self.folder / "db", timeout=PATIENCE)) as database, database:
            return database.execute(statement).fetchall()

    @contextlib.contextmanager
    def rigged(self, tenant, *faults):
        """See rigged_tenant_service.py for the faults."""
        flags = [self.folder / f"{tenant}.{fault}" for fault in faults]
        for flag in flags:
            flag.touch()
        try:
            yield
        finally:
            for flag in flags:
                flag.unlink()


@contextlib.contextmanager
def serving(command, folder):
    with (
        server_process([*command, "--port", "0"]) as server,
        httpx.Client(base_url=f"http://{server.address}", timeout=PATIENCE, trust_env=False) as http,
    ):
        yield Service(server, http, folder)


def running(command, folder):
    return serving([*command, "--tenants", NAMES, "--database", f"sqlite+aiosqlite:///{folder}/db"], folder)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with running(RIGGED, tmp_path_factory.mktemp("tenants")) as service:
        yield service


@pytest.mark.slow
@pytest.mark.parametrize("starter", ["module", "uvicorn"])
def test_events_go_in_and_come_out_for_their_own_tenant_only(starter, tmp_path, monkeypatch):
    monkeypatch.setenv("TENANT_SERVICE_DATABASE", f"sqlite+aiosqlite:///{tmp_path}/db")
    factory = [sys.executable, "-m", "uvicorn", "--factory", "examples.tenant_service.web:create_app"]
    with serving(AS_IT_IS if starter == "module" else factory, tmp_path) as service:
        assert service.http.get("/ready").status_code == 204
        sent = [f"événement\n{number}" for number in range(700)]
        for part in (sent[:500], sent[500:]):
            assert service.post("acme", "/events", part).status_code == 202
        eventually(lambda: service.texts("acme")[:1] == sent[-1:])
        url = service.start_export("acme")
        head, *events = map(json.loads, service.finished("acme", url).text.splitlines())
        assert head == {"version": 1, "tenant": "acme"}
        assert [event["text"] for event in events] == sent[::-1]
        assert (service.texts("globex"), service.get("globex", url).status_code) == ([], 404)
        assert "Traceback" not in service.server.output


@pytest.mark.slow
def test_a_bad_request_is_told_why(service):
    for tenant, method, path, body, status, why in [
        (None, "GET", "/events", None, 422, "x-tenant"),
        ("nobody", "GET", "/events", None, 404, "no tenant called 'nobody'"),
        ("acme", "GET", "/events?count=501", None, 422, "500"),
        ("acme", "GET", "/exports/x%00", None, 422, "pattern"),
        ("acme", "GET", "/exports/" + "0" * 24, None, 404, "start another"),
        ("acme", "POST", "/events", "[", 422, "JSON"),
        ("acme", "POST", "/events", "[NaN]", 422, "string"),
        ("acme", "POST", "/events", r'["\ud800"]', 422, "string"),
        ("acme", "POST", "/events", r'["\u0000"]', 422, "pattern"),
        ("acme", "POST", "/events", json.dumps(["x" * 201]), 422, "200"),
        ("acme", "POST", "/events", json.dumps([""] * 501), 422, "500"),
        ("acme", "POST", "/events", " " * 140_000, 413, "Too Large"),
        ("acme", "POST", "/events", iter([b" " * 70_000] * 2), 413, "Too Large"),
    ]:
        headers = {"Content-Type": "application/json"} | ({"X-Tenant": tenant} if tenant else {})
        response = service.http.request(method, path, headers=headers, content=body)
        assert response.status_code == status and why in response.text, response.text


@pytest.mark.slow
def test_a_full_line_of_exports_refuses_only_its_own_tenant_and_old_results_go(service):
    with service.rigged("queued", "hold"):
        urls = [service.start_export("queued") for _ in range(5)]
        refusal = service.post("queued", "/exports")
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
        assert service.metric("jobs_refused_total") == 1
        assert service.get("queued", urls[0]).status_code == 202
        assert service.finished("globex", service.start_export("globex")).status_code == 200
    service.finished("queued", urls[-1])
    for _ in range(4):
        service.finished("queued", service.start_export("queued"))
    assert [service.get("queued", url).status_code for url in urls] == [404, 200, 200, 200, 200]


@pytest.mark.slow
def test_the_inbox_and_the_stored_events_are_bounded(service):
    with service.rigged("flooded", "fail-write"):
        statuses = [service.post("flooded", "/events", [str(n)] * 500).status_code for n in range(11)]
    assert statuses == [202] * 10 + [503]
    eventually(lambda: not service.http.get("/inbox/flooded").json())
    assert service.sql("SELECT text, count(*) FROM events WHERE tenant = 'flooded' GROUP BY text") == [
        ("8", 500),  # the rig keeps 1,000
        ("9", 500),
    ]


@pytest.mark.slow
def test_a_consumer_restarts_and_neither_loses_nor_repeats_an_event(service):
    restarts = service.metric("service_restarts_total")
    with service.rigged("flaky", "fail-after-write"):
        service.post("flaky", "/events", ["one", "two"])
        eventually(lambda: service.metric("service_restarts_total") > restarts)
    service.post("flaky", "/events", ["three"])
    eventually(lambda: not service.http.get("/inbox/flaky").json())
    assert service.texts("flaky") == ["three", "two", "one"]


@pytest.mark.slow
def test_the_periodic_job_deletes_only_old_exports(service):
    url = service.start_export("ageing")
    service.finished("ageing", url)
    service.sql(f"INSERT INTO exports VALUES ('ageing', '{'0' * 24}', 'ancient')")
    eventually(lambda: service.get("ageing", "/exports/" + "0" * 24).status_code == 404)
    assert service.get("ageing", url).status_code == 200


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["spin", "read-on"], ids=["the loop", "the database"])
def test_a_small_tenant_is_served_while_another_never_lets_go_of(service, fault):
    before = service.metric("share_run_seconds_total", share="hog")
    with ThreadPoolExecutor(8) as threads, service.rigged("hog", fault):
        hogs = [
            threads.submit(service.get, "hog", "/events") for _ in range(7)
        ]  # one more would fill its line
        eventually(lambda: service.metric("share_run_seconds_total", share="hog") > before + 0.05)
        assert service.post("small", "/events", [fault]).status_code == 202
        assert service.post("hog", "/events", [fault]).status_code == 202
        eventually(lambda: fault in service.texts("small"))
        assert fault in service.finished("small", service.start_export("small")).text
        assert not any(hog.done() for hog in hogs)
    assert [hog.result().status_code for hog in hogs] == [200] * 7


@pytest.mark.slow
def test_readiness_follows_the_database(service):
    service.sql("ALTER TABLE schema_version RENAME TO gone")
    assert service.http.get("/ready").status_code == 503
    service.sql("ALTER TABLE gone RENAME TO schema_version")
    assert service.http.get("/ready").status_code == 204


@pytest.mark.slow
def test_sigterm_finishes_the_exports_and_stores_the_inbox(tmp_path):
    with running(RIGGED, tmp_path) as service:
        with service.rigged("acme", "hold"), service.rigged("globex", "stall-consumer"):
            urls = [service.start_export("acme") for _ in range(3)]
            service.post("globex", "/events", ["last words"])
            send_signal(service.server.process, signal.SIGTERM)
            service.server.wait_for_output("an export is held in the stop")
        assert service.server.exit_status() == TERMINATED
        assert service.sql("SELECT '/exports/' || id FROM exports ORDER BY id") == [(url,) for url in urls]
        assert service.sql("SELECT text FROM events") == [("last words",)]
        assert "Traceback" not in service.server.output


@pytest.mark.parametrize(
    ("option", "value", "why"),
    [
        ("--database", "events.db", "must look like"),
        ("--database", "postgresql://me:secret@127.0.0.1/events", "must look like"),
        ("--database", "postgresql+asyncpg://me:secret@127.0.0.1:port/events", "must look like"),
        ("--database", "postgresql+asyncpg://me:secret@127.0.0.1/events", "pip install asyncpg"),
        ("--database", "sqlite+aiosqlite:///nowhere/db", "unable to open"),
        ("--database", "sqlite+aiosqlite:///notes", "not a database"),
        ("--database", "sqlite+aiosqlite:///foreign", "another program's tables"),
        ("--database", "sqlite+aiosqlite:///newer", "of version 2"),
        ("--tenants", "acme,,globex", "'' is not a tenant"),
        ("--tenants", "acme=0", "weight from 1 to 99"),
        ("--tenants", "acme,acme=2", "listed twice"),
        ("--tenants", ",".join(map(str, range(65))), "at most 64"),
        ("--port", "70000", "from 0 to 65535"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_setting_is_told_why(option, value, why, tmp_path, monkeypatch, capsys):
    (tmp_path / "notes").write_text("not what it should be")
    for name, table in [("foreign", "events"), ("newer", "schema_version")]:
        with contextlib.closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute(f"CREATE TABLE {table} AS SELECT 2 AS version")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    monkeypatch.setattr("logging.basicConfig", lambda **options: None)
    monkeypatch.setattr("uvicorn.run", lambda *arguments, **options: pytest.fail("it must not serve"))
    monkeypatch.setattr("sys.argv", ["tenant_service", option, value])
    with pytest.raises(SystemExit, match="2"):
        main()
    message = capsys.readouterr().err
    assert why in message and "secret" not in message
