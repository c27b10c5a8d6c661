"""S3's credentials, regions and refusals. Every server here is on loopback."""

import json
import re
import sys
from hashlib import sha1

import pytest

import kstore
from kstore.core.sync.transports.base import NetworkSettings
from kstore.core.sync.transports.s3_access import s3_access
from tests.core.sync.helpers import fingerprint, folder_at, head_of
from tests.core.sync.hosts import hosting
from tests.support import manifests

ROLE = b"""<AssumeRoleResponse><AssumeRoleResult><Credentials>
<AccessKeyId>of-the-role</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey>
<SessionToken>dummy</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""


@pytest.fixture
def aws(closing, monkeypatch):
    """Stands in for S3 with an empty bucket, and for the services that give out roles."""

    def respond(handler):
        if handler.command == "POST":
            handler.reply(200, ROLE)
        elif handler.path.startswith("/federation/credentials"):
            keys = {"accessKeyId": "of-sso", "secretAccessKey": "dummy", "sessionToken": "dummy"}
            answer = {"roleCredentials": {**keys, "expiration": 32503680000000}}
            handler.reply(200, json.dumps(answer).encode())
        else:
            handler.reply(404)

    server = closing(hosting(respond))
    for name in ("ENDPOINT_URL", "METADATA_ENDPOINT", "EC2_METADATA_SERVICE_ENDPOINT"):
        monkeypatch.setenv(f"AWS_{name}", server.url)
    return server


@pytest.fixture
def use_profile(tmp_path, monkeypatch):
    def use(text):
        (tmp_path / "config").write_text(f"[profile ci]\nregion = eu-west-1\n{text}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_PROFILE", "ci")

    return use


def signer(server, store):
    """The key and the region with which a pull asks for the head, or None for neither."""
    with pytest.raises(kstore.RemoteError, match="no mirror is there"):
        store.pull("s3://bucket")
    assert server.log[-1].path == "/bucket/head"
    found = re.search(r"Credential=([^/]+)/\d+/([^/]+)", str(server.log[-1].headers))
    return found and found.groups()


def test_a_profile_gives_keys_a_region_and_an_endpoint(aws, use_profile, store, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.delenv("AWS_ENDPOINT")
    use_profile(f"aws_access_key_id = a\naws_secret_access_key = b%c\nendpoint_url = {aws.url}")
    assert s3_access(NetworkSettings()).config["endpoint"] == aws.url
    assert signer(aws, store) == ("a", "eu-west-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "of-the-variable")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    assert signer(aws, store) == ("of-the-variable", "eu-west-1")


def test_a_profile_may_name_a_role(aws, use_profile, store):
    use_profile(
        "role_arn = arn:aws:iam::123456789012:role/ci\nsource_profile = base\n"
        "[profile base]\naws_access_key_id = a\naws_secret_access_key = b"
    )
    assert signer(aws, store) == ("of-the-role", "eu-west-1")


def test_a_profile_may_name_a_process(aws, use_profile, store, tmp_path):
    keys = {"Version": 1, "AccessKeyId": "of-the-process", "SecretAccessKey": "dummy"}
    (tmp_path / "keys.py").write_text(f"print({json.dumps(keys)!r})")
    use_profile(f"credential_process = {sys.executable} {tmp_path / 'keys.py'}")
    assert signer(aws, store) == ("of-the-process", "eu-west-1")


def test_a_profile_may_use_sso_and_says_when_nobody_has_logged_in(
    aws, use_profile, store, tmp_path, monkeypatch
):
    monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", str(tmp_path))
    use_profile(
        f"sso_start_url = {aws.url}\nsso_region = eu-west-1\n"
        "sso_account_id = 123456789012\nsso_role_name = ci"
    )
    with pytest.raises(kstore.InputError, match="SSO"):
        store.pull("s3://bucket")
    assert aws.log == []
    login = {"accessToken": "dummy", "expiresAt": "2999-01-01T00:00:00Z"}
    (tmp_path / f"{sha1(aws.url.encode()).hexdigest()}.json").write_text(json.dumps(login))
    assert signer(aws, store) == ("of-sso", "eu-west-1")


def test_without_botocore_a_profile_is_an_error(aws, use_profile, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    use_profile("credential_process = true")
    assert "pip install botocore" in cli("pull", "s3://bucket", code=2).stderr
    assert aws.log == []


@pytest.mark.parametrize("has_profile", [False, True])
def test_an_instances_role_is_looked_for_only_when_asked(
    aws, use_profile, store, monkeypatch, has_profile
):
    if has_profile:
        use_profile("defaults_mode = auto")
    assert signer(aws, store) is None
    assert len(aws.log) == 1
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    with pytest.raises(kstore.RemoteError):
        store.pull("s3://bucket")
    assert aws.log[1].path == "/latest/api/token"


@pytest.mark.parametrize("variable", ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ACCESS_KEY_ID"])
def test_half_of_a_set_of_credentials_is_an_error(aws, cli, variable):
    assert "AWS settings" in cli("pull", "s3://bucket", code=2, env={variable: "dummy"}).stderr
    assert aws.log == []


@pytest.mark.parametrize(
    "answer",
    [
        (301, b"<Code>PermanentRedirect</Code>", {"x-amz-bucket-region": "ap-south-1"}),
        (400, b"<Code>AuthorizationHeaderMalformed</Code><Region>ap-south-1</Region>"),
    ],
    ids=["redirect", "signature"],
)
def test_a_wrong_regions_error_names_the_right_one(aws, use_s3, cli, answer):
    use_s3(aws.url)
    aws.respond = lambda handler: handler.reply(*answer)
    assert "set AWS_REGION=ap-south-1" in cli("pull", "s3://bucket", code=3).stderr


def test_a_403_for_a_pack_that_was_merged_away_leads_to_the_new_head(
    aws, use_s3, leaderboard, folder, clone
):
    leaderboard.push(folder)
    leaderboard.add(manifests.run("another"))
    leaderboard.push(folder)
    stale, packs = [(folder / "head").read_bytes()], head_of(folder).packs
    folder_at(folder).merge(packs)

    def respond(handler):
        file = folder / handler.path.removeprefix("/bucket/")
        wanted = [int(n) for n in re.findall("[0-9]+", handler.headers.get("Range", ""))]
        headers = {"ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if not file.is_file():
            return handler.reply(403, b"<Code>AccessDenied</Code>")
        data = stale.pop() if stale and file.name == "head" else file.read_bytes()
        if not wanted:
            return handler.reply(200, data, headers)
        headers["Content-Range"] = f"bytes {wanted[0]}-{wanted[1]}/{len(data)}"
        return handler.reply(206, data[wanted[0] : wanted[1] + 1], headers)

    use_s3(aws.url)
    aws.respond = respond
    assert fingerprint(clone("s3://bucket")) == fingerprint(leaderboard)
    assert any(packs[0].name in exchange.path for exchange in aws.log)


def test_wrong_s3_keys_and_a_missing_bucket_are_clear_errors(bucket, new_store, monkeypatch):
    store = new_store(manifests.run())
    with pytest.raises(kstore.RemoteError, match="NoSuchBucket"):
        store.push("s3://a-bucket-that-was-never-made")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-dummy-key")
    with pytest.raises(kstore.RemoteError, match=r"SignatureDoesNotMatch.*credentials"):
        store.push(bucket)


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("AWS_ENDPOINT_URL", "127.0.0.1:9000", "endpoint"),
        ("AWS_ENDPOINT_URL", "http://a b", "endpoint"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:99999", "endpoint"),
        ("AWS_ACCESS_KEY_ID", "dummy\n", "AWS_ACCESS_KEY_ID"),
        ("AWS_REGION", "eu west", "region"),
        ("AWS_PROFILE", "absent", "AWS_PROFILE"),
        ("KSTORE_TIMEOUT", "soon", "KSTORE_TIMEOUT"),
    ],
)
def test_a_malformed_setting_is_named(cli, host, use_s3, variable, value, words):
    use_s3(host.url)
    assert words in cli("pull", "s3://bucket", code=2, env={variable: value}).stderr
    assert host.log == []
