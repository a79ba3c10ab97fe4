"""The decoders of outside messages and of envelopes, on what is right and on what is damaged."""

import json
from collections import Counter
from compression import zstd

import fuzz
import msgpack
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from daybreak.broker.sealing import SealError, seal, unseal
from daybreak.host.keys import Key
from daybreak.schema.errors import InvalidError
from daybreak.schema.json_schema import messages_schema
from daybreak.schema.outside import LARGEST_MESSAGE, read_message

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
SCHEMA = Draft202012Validator(messages_schema())

names = st.from_regex(r"[A-Za-z0-9_-]{1,20}", fullmatch=True)
texts = st.text(min_size=1, max_size=20)
days = st.dates().map(str)
variables = st.dictionaries(names, texts | st.integers(-(2**63), 2**63), max_size=3)


def form(kind, required, **optional):
    optional |= {"message_id": texts, "reason": texts}
    return st.fixed_dictionaries({"type": st.just(kind), **required}, optional=optional)


messages = (
    form("order", {"stream": names}, job=names, vars=variables, day=days, now=st.booleans())
    | form("condition", {"name": names}, day=days, present=st.booleans())
    | form("transfer", {"action": names, "path": texts}, priority=st.integers(0, 100))
)
odd_values = st.sampled_from([None, True, -1, 101, 1.5, "", "a b", "x" * 3000, [], {}, {"A": []}])


@seeded
@given(messages)
def test_a_message_reads_the_same_however_it_is_written(message):
    SCHEMA.validate(message)
    read = read_message(json.dumps(message).encode(), None)
    fields = msgspec.to_builtins(msgspec.structs.asdict(read)) | {"type": message["type"]}
    assert message.items() <= fields.items()
    as_saved = json.dumps(dict(reversed(message.items())), indent=2, ensure_ascii=False)
    assert read_message(as_saved.replace("\n", "\r\n").encode("utf-8-sig"), "text/plain") == read
    assert read_message(msgpack.packb(message), "Application/MsgPack; x=y") == read


@seeded
@given(messages, odd_values, st.data())
def test_the_schema_and_the_decoder_agree(message, value, data):
    message[data.draw(st.sampled_from(sorted({*message, "other"} - {"day"})))] = value
    assert fuzz.check("json", json.dumps(message).encode()) == SCHEMA.is_valid(message)


@seeded
@given(st.sampled_from(sorted(fuzz.TARGETS)), st.binary(max_size=40))
def test_any_bytes_give_a_value_or_the_decoders_own_error(name, data):
    fuzz.check(name, data)


def test_a_short_fuzz_reaches_both_outcomes_of_each_decoder():
    cases = (fuzz.make_case(1, number) for number in range(1000))
    outcomes = Counter((name, fuzz.check(name, data)) for name, data in cases)
    assert len(outcomes) == 2 * len(fuzz.TARGETS)


def test_the_size_limit_is_exact():
    body = b'{"type": "condition", "name": "a"}'.ljust(LARGEST_MESSAGE)
    assert read_message(body, None).name == "a"
    with pytest.raises(InvalidError, match="over 1 MiB"):
        read_message(body + b" ", None)


@seeded
@given(st.sampled_from(fuzz.ENVELOPES), st.data())
def test_an_envelope_comes_back_whole_or_not_at_all(envelope, data):
    sealed = bytearray(seal(envelope, fuzz.KEY))
    assert fuzz.read_envelope(bytes(sealed)) == envelope
    with pytest.raises(SealError, match="signature"):
        unseal(bytes(sealed), lambda _: Key().public)
    sealed[data.draw(st.integers(0, len(sealed) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    assert not fuzz.check("seal", bytes(sealed))


@pytest.mark.parametrize(
    "data",
    [
        msgpack.packb([1, b"", None]),
        msgpack.packb([1, [], b""]),
        b"\xdd\x00\x01\x00\x00" * 20_000,  # each level claims a long array
    ],
    ids=["no bytes", "no signature", "long arrays"],
)
def test_what_only_looks_like_an_envelope_is_refused(data):
    assert not fuzz.check("seal", data)


def test_an_envelope_is_not_expanded_past_its_limit(monkeypatch):
    envelope = fuzz.e.Envelope("site", "a", "b", fuzz.e.Parts(1, [fuzz.e.Part(bytes(10_000))]))
    sealed = fuzz.sealed(zstd.compress(msgspec.msgpack.encode(envelope)))
    assert fuzz.read_envelope(sealed) == envelope
    monkeypatch.setattr("daybreak.broker.sealing._LARGEST_EXPANDED", 5000)
    with pytest.raises(SealError):
        fuzz.read_envelope(sealed)
