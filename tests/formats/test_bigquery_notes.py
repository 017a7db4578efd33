"""What airsql leaves in BigQuery for a later run to read: notes in a job's SQL, and a table's lock."""

import pytest

from airsql.backends.google.bigquery import locks, reshaping
from airsql.backends.google.bigquery.api import JobRef

MARK = "SELECT 1\n-- airsql column descriptions, format "


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        ('1: {"v": "kept"}', {"columns": {"v": {"description": "kept"}}}),
        (
            '2: {"columns": {"v": {"roundingMode": "ROUND_HALF_EVEN"}}}',
            {"columns": {"v": {"roundingMode": "ROUND_HALF_EVEN"}}},
        ),
    ],
)
def test_a_note_in_a_jobs_sql(note, expected):
    assert reshaping.read_note(MARK + note) == expected


def test_a_lock():
    holder = '{"format": 1, "jobReference": {"projectId": "p", "jobId": "j_0", "location": "EU"}, "try": "1"}'
    assert locks._job_of({"description": holder}) == JobRef("p", "j_0", "EU")
