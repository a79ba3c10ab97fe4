import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from daybreak.schema.json_schema import definitions_schema
from daybreak.schema.reading import DefinitionsError, read_definitions

SCHEMA = json.loads(json.dumps(definitions_schema()))
VALIDATOR = Draft202012Validator(SCHEMA)
EVERY_KEY = Path(__file__).with_name("every_key.yaml").read_text(encoding="utf-8")


def as_an_editor_reads(text):
    return json.loads(json.dumps(yaml.safe_load(text), default=str))


def site(job=None, **stream):
    return {"streams": {"s": {"schedule": "daily", "jobs": {"j": job, "k": None}, **stream}}}


def test_the_schema_is_valid():
    Draft202012Validator.check_schema(SCHEMA)


def test_every_key_has_help_and_is_in_the_sample():
    for record in [SCHEMA, *SCHEMA["$defs"].values()]:
        for name, key in record["properties"].items():
            assert key["description"], name
            assert f"{name}:" in EVERY_KEY or name == "times"
    assert SCHEMA["$defs"]["Job"]["properties"]["settle"]["default"] == "30s"


@pytest.mark.parametrize(
    "document",
    [
        None,
        as_an_editor_reads(EVERY_KEY),
        {"x-anchors": [1], "resources": {"db": 4}, "workstations": {"main": None}},
        site({"run": True, "env": {"A": 1}, "after": "k", "confirm": "yes", "settle": 0}),
        site({"at": None, "priority": "010", "rules": {"when": {"exit": 1}, "do": "set_ok"}}),
        site(schedule={"weekdays": "Monday", "months": [1, "FEB"]}, starts="9:30"),
    ],
)
def test_both_the_schema_and_the_reader_accept(document):
    VALIDATOR.validate(document)
    assert read_definitions({"site.yaml": json.dumps(document)}).domains


@pytest.mark.parametrize(
    "document",
    [
        {"stream": {}},
        {"streams": {"s": {"jobs": {}}}},
        {"resources": {"a b": 1}},
        site({"retires": 1}),
        site({"priority": 101}),
        site({"timeout": 90}),
        site({"at": "25:00"}),
        site({"run": []}),
        site({"env": {"DAYBREAK_X": "1"}}),
        site({"after": [{"job": "k", "state": "done"}]}),
        site({"schedule": "manual"}),
        site({"rules": [{"when": {}, "do": ["alert"]}]}),
        site(schedule="weekly"),
        site(schedule=None),
        site(schedule={"days": [0]}),
        site(schedule={"weekdays": ["tue#6"]}),
        site(defaults={"retires": 1}),
    ],
)
def test_both_the_schema_and_the_reader_refuse(document):
    assert not VALIDATOR.is_valid(document)
    with pytest.raises(DefinitionsError):
        read_definitions({"site.yaml": json.dumps(document)})
