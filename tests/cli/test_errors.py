import pytest

from rce_vision.errors import make_choice_error, needs_traceback


@pytest.mark.parametrize(
    ("given", "expected_suffix"),
    [("sop", " (did you mean soap?)"), ("ADAM", " (did you mean adam?)"), ("lion", ""), (3, "")],
)
def test_choice_error_suggests_only_a_close_choice(given, expected_suffix):
    error = make_choice_error("optimiser", given, iter(["soap", "adam"]))
    assert str(error) == f"unknown optimiser {given!r}; choose from: soap, adam{expected_suffix}"


def test_os_error_from_a_worker_needs_its_traceback():
    error = OSError("camera disconnected")
    assert not needs_traceback(error)
    error.add_note("The worker's traceback")
    assert needs_traceback(error)
