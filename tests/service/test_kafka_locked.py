"""Test the service on a locked-down Kafka cluster, as an operator would hand it over.

The cluster has ACLs, OAUTHBEARER logins, and topics that were created by hand and take messages of up to 1 MiB.
"""

import base64
import io
import json
import secrets
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from kafka.admin import (
    ACL,
    ACLFilter,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourcePatternFilter,
    ResourceType,
)

from benchmarks.processes import LocalBroker
from tests.support import PASSWORD, cleanlane, free_port, metric, program, serving, until, variables
from tests.topics import Topics, header

pytestmark = pytest.mark.kafka

USER = "fleet"
COMPRESSIONS = ["none", "gzip", "snappy", "lz4", "zstd"]
LARGE_BYTES = 900_000
WRITERS = {
    "csv": (lambda rows: rows.to_csv(index=False).encode(), pd.read_csv),
    "json": (lambda rows: rows.to_json(orient="records").encode(), pd.read_json),
    "lines": (lambda rows: rows.to_json(orient="records", lines=True).encode(), lambda f: pd.read_json(f, lines=True)),
    "parquet": (lambda rows: rows.to_parquet(index=False), pd.read_parquet),
}


@pytest.fixture(scope="module")
def locked():
    """Start a Kafka broker that enforces ACLs, and yield its two addresses.

    The first is the operator's, on which everything is allowed. On the second, users must log in.
    """
    program("java", "apt-get install default-jre-headless maven")
    address = f"127.0.0.1:{free_port()}"
    module = "listener.name.users.{}.sasl.jaas.config=org.apache.kafka.common.security.{}LoginModule required {};"
    properties = [
        "listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,USERS:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms=PLAIN,OAUTHBEARER",
        module.format("plain", "plain.Plain", f'user_{USER}="{PASSWORD}"'),
        module.format("oauthbearer", "oauthbearer.OAuthBearer", 'unsecuredLoginStringClaim_sub="broker"'),
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS",
        "auto.create.topics.enable=false",
    ]
    with LocalBroker(f"USERS://{address}", properties) as broker:
        yield broker.address, address


class Deployment:
    """The topics, rights and login that one workspace has on the locked-down Kafka cluster.

    They are set up as an operator would do it, from what `cleanlane topics` prints.
    """

    def __init__(self, workspace, locked, **settings):
        operator, self.address = locked
        self.workspace = workspace
        self.topics = Topics(operator)
        login = {"kafka_security_protocol": "SASL_PLAINTEXT", "kafka_sasl_username": USER}
        self.env = variables(self.topics.settings | login | {"kafka_sasl_password": PASSWORD} | settings)
        self.needs = json.loads(cleanlane("topics", workspace, "--json", env=self.env).stdout)

    def set_up(self):
        """Create the workspace's topics, and grant its user only the rights that are always needed.

        The topics keep the broker's usual limit of 1 MiB a message.
        """
        new = {
            topic["name"]: {
                "num_partitions": topic["partitions"],
                "configs": {key: str(value) for key, value in topic["configs"].items()},
            }
            for topic in self.needs["topics"]
        }
        with closing(self.topics.clients.admin()) as admin:
            admin.create_topics(new, wait_for_metadata=True)
        self.grant([acl for acl in self.needs["acls"] if not acl["only_for"]])

    def grant(self, acls):
        def of(acl):
            pattern = ACLResourcePatternType[acl["pattern"].upper()]
            resource = ResourcePattern(ResourceType[acl["resource"].upper()], acl["name"], pattern)
            return ACL(f"User:{USER}", "*", ACLOperation[acl["operation"]], ACLPermissionType.ALLOW, resource)

        with closing(self.topics.clients.admin()) as admin:
            admin.create_acls(list(map(of, acls)))

    def revoke(self, topic):
        resource = ResourcePatternFilter(ResourceType.TOPIC, topic, ACLResourcePatternType.LITERAL)
        with closing(self.topics.clients.admin()) as admin:
            admin.delete_acls([ACLFilter(None, None, ACLOperation.ANY, ACLPermissionType.ANY, resource)])

    def check(self, status):
        done = cleanlane("topics", self.workspace, "--kafka", self.address, "--json", env=self.env, status=status)
        return {finding["name"] for finding in json.loads(done.stdout)["findings"] if finding["is_fatal"]}

    def serving(self, data):
        return serving(self.workspace, data, "--kafka", self.address, "--workers", 1, "--lane", "fast", env=self.env)


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
def test_each_format_and_compression_is_cleaned_with_large_messages_among_them(
    workspace, frame, locked, tmp_path, delivery
):
    deployment = Deployment(workspace, locked, kafka_delivery=delivery)
    topics = deployment.topics
    deployment.set_up()
    assert deployment.check(status=0) == set()

    # Noise in every digit keeps a message from being small after compression.
    rng = np.random.default_rng(0)
    dirty = frame.assign(note=[rng.bytes(24).hex() for _ in range(len(frame))])
    dirty.loc[dirty.index % 3 == 1, "pressure"] = np.nan
    sent = {}
    for compression in COMPRESSIONS:
        for write, read in WRITERS.values():
            [source] = topics.produce([("k", write(dirty[:100]))], compression=compression)
            sent[source] = 100, read
    for compression, (write, read) in zip(COMPRESSIONS, [WRITERS["csv"], *WRITERS.values()], strict=True):
        rows = int(0.99 * LARGE_BYTES * 5000 / len(write(dirty[:5000])))
        [source] = topics.produce([("k", write(dirty[:rows]))], compression=compression)
        sent[source] = min(rows, len(dirty)), read

    with deployment.serving(tmp_path) as server:
        out = topics.consume("out.readings", len(sent))
        assert len(topics.consume("changes.readings", len(sent))) == len(sent)
        large = dirty.assign(note=[rng.bytes(100).hex() for _ in range(len(frame))])
        assert len(server.clean(large.to_csv(index=False))["rows"]) == len(large)
        assert server.get("/readyz").status == 200
    assert [header(record, "source") for record in out] == list(sent)
    for record, (rows, read) in zip(out, sent.values(), strict=True):
        cleaned = read(io.BytesIO(record.value))
        assert cleaned.note.tolist() == dirty.note[:rows].tolist()
        assert cleaned.pressure.isna().sum() < rows / 10
    assert max(len(record.value) for record in out) > 0.98 * LARGE_BYTES
    assert any(record.key.startswith(b"state of") for record in topics.consume("offsets"))
    assert not topics.consume("dead")


def test_what_is_lacking_is_named_and_a_denied_output_is_a_stop_that_readyz_shows(workspace, locked, tmp_path):
    deployment = Deployment(workspace, locked, kafka_delivery="exactly_once")
    topics = deployment.topics
    output = f"{topics.prefix}.out.readings"
    assert deployment.check(status=1) == {acl["name"] for acl in deployment.needs["acls"]} - {f"{topics.prefix}."} | {
        f"{topics.prefix}.*"
    }
    options = "--port", 0, "--data", tmp_path, "--kafka", deployment.address
    assert "cleanlane topics" in cleanlane("serve", workspace, *options, env=deployment.env, status=2).stderr

    deployment.set_up()
    with deployment.serving(tmp_path) as server:
        deployment.revoke(output)
        assert deployment.check(status=1) == {output}
        sent = topics.produce([("k", "wind\n2.5\n"), ("k", "wind\n2.6\n")])
        until(lambda: output.encode() in server.get("/readyz").data)
        until(lambda: metric(server, "input_lag_batches") > 0)
        deployment.grant([acl for acl in deployment.needs["acls"] if acl["name"] == output])
        assert [header(record, "source") for record in topics.consume("out.readings", 2)] == sent
        until(lambda: server.get("/readyz").status == 200)


def unsigned_token():
    """Return an unsigned JSON Web Token of the kind that Kafka's own OAUTHBEARER validator for tests accepts."""
    claims = {"sub": USER, "iat": int(time.time()) - 5, "exp": int(time.time()) + 600, "jti": secrets.token_hex(4)}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims))
    return (b".".join(parts) + b".").decode()


class TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        expected = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        is_granted = self.headers["Authorization"] == expected and form == b"grant_type=client_credentials"
        self.send_response(200 if is_granted else 401)
        self.end_headers()
        if is_granted:
            self.wfile.write(json.dumps({"access_token": unsigned_token(), "expires_in": 600}).encode())


def test_oauthbearer_logs_in_with_a_token_from_an_endpoint_or_a_file(workspace, locked, tmp_path):
    deployment = Deployment(workspace, locked, kafka_sasl_mechanism="OAUTHBEARER")
    deployment.set_up()
    plain = deployment.env
    (tmp_path / "token").write_text(unsigned_token() + "\n")
    deployment.env = plain | variables({"kafka_oauth_token_file": tmp_path / "token"})
    assert deployment.check(status=0) == set()

    with HTTPServer(("127.0.0.1", 0), TokenEndpoint) as endpoint:
        threading.Thread(target=endpoint.serve_forever, daemon=True).start()
        deployment.env = plain | variables({"kafka_oauth_token_url": f"http://127.0.0.1:{endpoint.server_port}/token"})
        with deployment.serving(tmp_path):
            sent = deployment.topics.produce([("k", "wind\n2.5\n")])
            assert list(deployment.topics.read("out.readings", 1)) == sent
        wrong = deployment.env | variables({"kafka_sasl_password": "wrong"})
        assert (
            "answered 401" in cleanlane("topics", workspace, "--kafka", deployment.address, env=wrong, status=2).stderr
        )
        endpoint.shutdown()
