import pytest

from jaxreject.workflow._reports import words


@pytest.mark.parametrize(("value", "text"), [(2283.4, "2283"), (1.5, "1.500"), (0.02, "0.02000")])
def test_four_digits_keep_their_zeros_and_end_in_no_point(value, text):
    assert words.amount(value, percent=False) == text
