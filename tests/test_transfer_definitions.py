"""Actions and transfer jobs, as users write them."""

import pytest
from planning import planner_of

from daybreak.schema.definitions import Transfer
from daybreak.schema.reading import DefinitionsError, read_definitions

ACTION = "actions: {up: {from: /in, to: /out}}\n"


def read(text):
    return read_definitions({"site.yaml": text})


def problem(text):
    with pytest.raises(DefinitionsError) as caught:
        read(text)
    (only,) = caught.value.problems
    return only.message


def stream(keys):
    return ACTION + f"streams: {{s: {{schedule: daily, {keys}}}}}"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("from: /in", "`to` is missing"),
        ("from: in, to: /out", "no absolute folder or URL"),
        ("from: /in, to: 'sftpp://h/x'", "did you mean 'sftp'"),
        ("from: /in, to: 'sftp://u:hunter2@h/x'", "cannot hold a password"),
        ("from: /in, to: 'ftp://u:hunter2/#@h/x'", "cannot hold a password"),
        ("from: /in, to: 'ftp://me@corp:hunter2@h'", "cannot hold a password"),
        ("from: 'https://h/x?key=hunter2', to: /out", "cannot hold ? or #"),
        ("from: /in, to: 'sftp://h:in'", "bad host or port"),
        ("from: /in, to: 'ftp://h/a%0D%0Ab'", "control character"),
        ("from: /in, to: 's3:///x'", "names no bucket"),
        ("from: /in, to: '/out/{{day}}'", "templates are not filled in here"),
        ("from: /in, to: /in/.", "same folder"),
        ("from: /in, to: 'https://h/x'", "only a source"),
        ("from: 'https://h/x', to: /out, mode: move", "use copy"),
        ("from: 'https://h/x', to: /out, watch: '*'", "cannot list"),
        ("from: /in, to: {url: 'ftp://h', ca_file: /ca.pem}", "goes only with ftps://"),
        ("from: /in, to: {url: 'sftp://h', host_key: 'SHA256:abc'}", "not a public key"),
        ("from: /in, to: {url: 's3://b', server: h}", "address of an S3 server"),
        ("from: /in, to: /out, rate: 10", "not a rate"),
        ("from: /in, to: /out, rate: 0B/s", "out of range"),
        ("from: /in, to: /out, watch: ../*", "leads outside"),
        ("from: /in, to: /out, workstations: [mian]", "did you mean 'main'"),
    ],
)
def test_mistakes_in_an_action(keys, words):
    message = problem(f"actions: {{up: {{{keys}}}}}")
    assert words in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("run: x, transfer: {action: up, path: a}", "a `run` or a `transfer`"),
        ("transfer: {action: upp, path: a}", "unknown action 'upp'"),
        ("transfer: {action: up, path: /a}", "leads outside"),
        ("transfer: {action: up, path: ' '}", "the path is empty"),
        ("transfer: {action: up, path: '{{dya}}'}", "unknown template"),
    ],
)
def test_mistakes_in_a_transfer_job(keys, words):
    assert words in problem(stream(f"jobs: {{j: {{{keys}}}}}"))


@pytest.mark.parametrize(
    ("text", "rate"), [("10MiB/s", 10 * 2**20), ("1.5 kB/s", 1500), ("100Mbit/s", 12_500_000)]
)
def test_rates(text, rate):
    assert read(f"actions: {{up: {{from: /a, to: /b, rate: {text}}}}}").actions["up"].rate == rate


def test_a_job_chooses_between_the_defaults_and_its_own():
    keys = "jobs: {a: {run: x}, b: {transfer: {path: b}}}"
    jobs = (
        read(stream(f"defaults: {{transfer: {{action: up, path: .}}}}, {keys}")).streams["s"].jobs
    )
    assert (jobs["a"].transfer, jobs["b"].transfer) == (None, Transfer(action="up", path="b"))


def test_templates_are_filled_into_the_path_and_a_value_is_no_glob():
    job = "{transfer: {action: up, path: '{{day:%Y}}/{{WHO}}/*.csv'}}"
    planner = planner_of(
        f"s: {{schedule: daily, vars: {{WHO: 'a*'}}, jobs: {{j: {job}}}}}", rest=ACTION
    )
    (order,) = planner.scheduled("2027-01-05")
    assert order.spec.transfer.path == "2027/a[*]/*.csv"
