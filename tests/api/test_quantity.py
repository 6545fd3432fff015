import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from kubernetes.utils.quantity import parse_quantity

from kuota.api import quantity
from kuota.api.errors import InvalidError
from kuota.api.times import parse_duration, parse_time, render_duration, render_time

SUFFIXES = ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "e3", "E-2", "e+1"]


@given(st.from_regex(r"[+-]?[0-9]{1,6}(\.[0-9]{1,4})?", fullmatch=True), st.sampled_from(SUFFIXES))
def test_quantities_agree_with_the_official_client(number, suffix):
    assume(abs(expected := parse_quantity(number + suffix)) <= quantity.LARGEST)
    assert quantity.parse(number + suffix) == expected


@given(
    st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]), st.integers(0, 2**70), st.sampled_from([1, 1000, 1024, 2**30])
)
def test_amounts_survive_printing(resource, amount, factor):
    assert quantity.units(resource, quantity.render(resource, amount * factor)) == amount * factor


@pytest.mark.parametrize(
    ("resource", "written", "printed"),
    [
        ("cpu", "0.5", "500m"),
        ("cpu", "0.0001", "1m"),
        ("cpu", 1000, "1k"),
        ("memory", "1.5Gi", "1536Mi"),
        ("memory", "220M", "220M"),
        ("memory", "1000M", "1G"),
    ],
)
def test_amounts_print_as_kubernetes_prints_them(resource, written, printed):
    assert quantity.render(resource, quantity.units(resource, written)) == printed


@pytest.mark.parametrize("text", ["", "1 Gi", "1GB", "1gi", "1,5", "Gi", "1e", "1e99999", "1\n", "١", "9" * 65])  # noqa: RUF001
def test_what_is_not_a_quantity(text):
    with pytest.raises(InvalidError, match="such as"):
        quantity.parse(text)


@given(st.integers(0, 10**8))
def test_durations_survive_printing(seconds):
    assert parse_duration(render_duration(seconds)) == seconds


@given(st.text("0123456789.hmsun -d", max_size=8))
def test_a_duration_is_read_or_refused_with_an_example(text):
    try:
        assert parse_duration(text) >= 0
    except InvalidError as error:
        assert "such as" in str(error) or "longest" in str(error)


def test_durations():
    assert [parse_duration(text) for text in ("0", "1.5h", "1m30s", "250ms")] == [0, 5400, 90, 0.25]


@given(st.integers(1, 9), st.integers(0, 999), st.sampled_from("+-"))
def test_a_quantity_is_read_only_up_to_the_largest(digit, exponent, sign):
    text = f"{sign}{digit}e{exponent}"
    if exponent < 19:
        assert abs(quantity.parse(text)) == digit * 10**exponent
    else:
        with pytest.raises(InvalidError, match="largest quantity"):
            quantity.parse(text)


@given(st.integers(0, 2**63))
def test_any_number_of_seconds_from_now_is_a_time(seconds):
    assert parse_time(render_time(2e9 + seconds)) >= 2e9
