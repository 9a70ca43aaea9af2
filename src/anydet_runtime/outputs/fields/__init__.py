"""What a detection may have besides its box, score and class. Each field has a module here."""

from ...arrays import Found
from .field import Field
from .keypoints import Keypoints
from .masks import Masks

FIELDS: tuple[Field, ...] = Masks(), Keypoints()


def fields_in(found: Found) -> list[Field]:
    """The fields that a model has given."""
    return [field for field in FIELDS if any(name in found for name in field.arrays)]
