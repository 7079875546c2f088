import pytest

from roost.formats.kubernetes.quantities import thousandths


@pytest.mark.parametrize(
    ("written", "ending"),
    [
        ("1.5 gb", "did you mean 1.5Gi?"),
        ("1\u212a", "such as 250m, 2 or 512Mi"),
        ("1.2.3g", "such as 250m, 2 or 512Mi"),
        (".g", "such as 250m, 2 or 512Mi"),
    ],
)
def test_only_a_quantity_is_suggested(written, ending):
    with pytest.raises(ValueError, match="is not a quantity") as refusal:
        thousandths(written)
    assert str(refusal.value).endswith(ending)
