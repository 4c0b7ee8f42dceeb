"""Test the service's access control: its token, requests from other web sites, and Kafka over TLS and SASL."""

from contextlib import closing

import pytest
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from tests.support import PASSWORD, cleanlane, serving, variables

TOKEN = {"CLEANLANE_TOKEN": "t0ken-of-the-tests"}


def test_a_token_guards_every_route_but_the_probes(workspace, batches, tmp_path):
    with (
        (tmp_path / "log").open("w") as log,
        serving(workspace, tmp_path, "--workers", 1, env=TOKEN, log=log) as server,
    ):
        right = {"Authorization": f"Bearer {TOKEN['CLEANLANE_TOKEN']}"}
        routes = [
            *server.get("/openapi.json", **right).json()["paths"],
            "/",
            "/docs",
            "/openapi.json",
            "/dashboard/state",
            "/static/main.js",
        ]
        for wrong in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}, {"Cookie": "cleanlane=1"}):
            assert {route for route in routes if server.get(route, **wrong).status != 401} == {"/healthz", "/readyz"}
        refusal = server.post(batches[0].body)
        assert (refusal.status, refusal.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert server.post(batches[0].body, **right).status == 202
        assert "CLEANLANE_TOKEN" in cleanlane("dead", "list", "--url", server.url, status=2).stderr
        assert '"rows":2' in cleanlane("send", "-", "--url", server.url, stdin="wind\n1\n2\n", env=TOKEN).stdout
    assert TOKEN["CLEANLANE_TOKEN"] not in (tmp_path / "log").read_text()


def test_listening_beyond_this_machine_needs_a_token_or_a_flag(workspace, tmp_path):
    refusal = cleanlane("serve", workspace, "--host", "0.0.0.0", "--port", 0, "--data", tmp_path, status=2).stderr
    assert "Set CLEANLANE_TOKEN, or pass --allow-anonymous" in refusal


def test_a_name_that_another_site_points_at_this_machine_is_refused(workspace, tmp_path):
    with serving(workspace, tmp_path, "--workers", 1, service_allowed_hosts='["proxy.example"]') as server:
        hosts = ("localhost:1", "serve:8000", "[::1]:1", "10.0.0.7", "proxy.example", "rebound.example:8000", "[")
        assert [server.get("/metrics", Host=host).status for host in hosts] == [200] * 5 + [403] * 2
        origins = (server.url, "https://proxy.example", "http://127.0.0.1:1", "null")
        assert [server.post("wind\n1\n", Origin=origin).status for origin in origins] == [202, 202, 403, 403]


@pytest.fixture
def secure(topics, secure_listener):
    security = {"kafka_security_protocol": "SASL_SSL", "kafka_ssl_cafile": secure_listener.certificate}
    return variables(topics.settings | security | {"kafka_sasl_username": "fleet", "kafka_sasl_password": PASSWORD})


def test_kafka_is_reached_over_tls_with_sasl_and_the_password_is_shown_nowhere(
    workspace, topics, secure_listener, secure, tmp_path
):
    with closing(topics.clients.admin()) as admin:
        admin.alter_user_scram_credentials(
            [UserScramCredentialUpsertion("fleet", ScramMechanism.SCRAM_SHA_512, PASSWORD)]
        )
    scram = secure | {"CLEANLANE_KAFKA_SASL_MECHANISM": "SCRAM-SHA-512"}
    address = secure_listener.address
    with (
        (tmp_path / "log").open("w") as log,
        serving(workspace, tmp_path, "--kafka", address, "--workers", 1, env=secure, log=log) as server,
    ):
        cleanlane("send", "-", "--kafka", address, stdin="wind\n2.5\n2.6\n", env=scram)
        assert [record.value for record in topics.read("out.readings", 1).values()] == [b"wind\n2.5\n2.6\n"]
        shown = [server.get(path).data.decode() for path in ("/dashboard/state", "/metrics", "/v1/routing")]
        shown += [" ".join(worker.cmdline()) for worker in server.workers()]
    assert PASSWORD not in "".join([*shown, (tmp_path / "log").read_text()])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"CLEANLANE_KAFKA_SASL_PASSWORD": "wrong-" + PASSWORD}, "the user name and password"),
        ({"CLEANLANE_KAFKA_SSL_CAFILE": "/etc/ssl/certs/ca-certificates.crt"}, "its certificate"),
        ({"CLEANLANE_KAFKA_SASL_PASSWORD": ""}, "Set kafka.sasl_username and CLEANLANE_KAFKA_SASL_PASSWORD"),
    ],
)
def test_wrong_credentials_get_a_message_without_them(secure_listener, secure, change, words):
    refusal = cleanlane("dead", "list", "--kafka", secure_listener.address, env=secure | change, status=2).stderr
    assert words in refusal
    assert PASSWORD not in refusal
