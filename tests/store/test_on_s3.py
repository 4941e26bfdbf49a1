"""A results folder on an S3 server: moto's, on loopback."""

import boto3
import pytest
from moto.server import DomainDispatcherApplication, ThreadedMotoServer
from toy_study import assert_same
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app
from hmstudy.store import lock
from hmstudy.store.folder import Folder


@pytest.fixture
def uri(monkeypatch, tmp_path):
    settings = {"EC2_METADATA_DISABLED": "true", "DEFAULT_REGION": "us-east-1"}
    for name, value in (settings | {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "hunter2"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "{}:{}".format(*server.get_host_and_port())
    boto3.client("s3", endpoint_url=f"http://{endpoint}").create_bucket(Bucket="studies")
    yield f"s3://key:hunter2@studies/{tmp_path.name}?endpoint_override={endpoint}&scheme=http&region=us-east-1"
    server.stop()


def test_a_study_writes_to_s3_and_resumes_from_it(uri, toy, twin):
    toy.tell("interrupt", 30)
    with pytest.raises(KeyboardInterrupt):
        toy.run(out=uri)
    toy.tell("interrupt", None)
    assert len(hm.load(uri).waves) == 1
    Folder(uri).write(lock.LEASE, b"a-writer-that-died 0")

    outcome = CliRunner().invoke(app, ["run", str(toy.path), "--out", uri, "--cpus", "0"])
    assert outcome.exit_code == 0, outcome.output
    assert "hunter2" not in outcome.output
    assert b"<html" in Folder(uri).read("report.html")
    assert_same(hm.load(uri), twin.run())
    assert toy.calls == twin.calls
    assert not Folder(uri).subfolder("pending").names()
    assert len(Folder(uri).subfolder("record").names()) == 2


def test_a_second_writer_on_s3_is_refused(uri, toy, monkeypatch):
    with lock.writing(Folder(uri)):
        assert lock.has_writer(Folder(uri))
        with monkeypatch.context() as another_process, pytest.raises(hm.HmstudyError, match="another hmstudy"):
            another_process.setattr(lock, "_held", set())
            toy.run(out=uri)
    assert not lock.has_writer(Folder(uri))


def test_every_heartbeat_has_one_length_so_that_a_reader_never_gets_a_torn_one(uri, monkeypatch):
    lengths = set()
    for moment in (1.8e9, 1798889362.9956274):
        with monkeypatch.context() as patch:
            patch.setattr(lock.time, "time", lambda moment=moment: moment)
            with lock.writing(Folder(uri)):
                lengths.add(len(Folder(uri).read(lock.LEASE)))
    assert len(lengths) == 1


def test_a_file_is_one_upload_and_an_error_publishes_nothing(uri, monkeypatch):
    requests, answer = [], DomainDispatcherApplication.__call__

    def noting(self, environment, respond):
        requests.append(environment["REQUEST_METHOD"])
        return answer(self, environment, respond)

    folder = Folder(uri)
    monkeypatch.setattr(DomainDispatcherApplication, "__call__", noting)
    folder.create()
    folder.write("name", b"whole")
    assert requests == ["PUT"]
    with pytest.raises(KeyboardInterrupt), folder.writing("name") as stream:
        stream.write(b"part")
        raise KeyboardInterrupt
    assert folder.read("name") == b"whole"
