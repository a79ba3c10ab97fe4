import pytest

from daybreak.schema.job_advice import advise_on_jobs
from daybreak.schema.reading import read_definitions


@pytest.mark.parametrize(
    ("keys", "fragment"),
    [
        (
            "at: 22:00, late: {end: 08:00}",
            "late.end 08:00 passes before `at`, 22:00; did you mean 08:00+1?",
        ),
        ("at: 22:00, late: {start: 22:00, end: 06:00}", None),
        ("until: 07:00", "until 07:00 is the first moment of its day"),
        ("late: {end: 07:00+1}", None),
    ],
)
def test_advice_on_a_job(keys, fragment):
    text = f"site: {{new_day: 07:00}}\nstreams: {{s: {{schedule: daily, jobs: {{j: {{{keys}}}}}}}}}"
    found = advise_on_jobs(read_definitions({"site.yaml": text}))
    assert [fragment in line for line in found] == ([True] if fragment else [])
