"""The size past which an image or a mask is refused at once."""

MAX_PIXELS = 250_000_000


def check_pixels(height: int, width: int) -> None:
    """Raise ValueError for an image that is too large."""
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels")
