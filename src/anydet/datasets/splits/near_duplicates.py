"""Finding images that look almost the same, in time that is linear in their number.

Each image is a tiny thumbnail. Several times over, the thumbnails are sorted so that similar ones
come close together (locality-sensitive hashing), and each is compared only within its block.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image

SIDE = 12
THUMBNAIL_BYTES = SIDE * SIDE * 3
DRAFT_SIZE = (2 * SIDE, 2 * SIDE)  # the least that a JPEG is decoded at

_BLOCK = 128  # images that are compared with each other
_ORDERS = 8
_CHUNK = 8192  # images whose temporary arrays are held at once
_MIN_CONTRAST = 1.5  # grey levels; a blank image has no pattern to compare
_MIN_LIKENESS = 0.9  # the correlation of two sketches, from which their images are compared
_MAX_CHANGE = 0.2  # the root mean square of the difference, in standard deviations
_MAX_SHIFT = 0.6  # cells
_MAX_CELL_CHANGE = 0.9  # likewise; more is an object that one of the two lacks
_MAX_COLOUR_CHANGE = 32  # grey levels, of a channel's mean
_MOST_SCENES = 50  # that are told apart in one chain of near-duplicates; it bounds the time
_NEIGHBOURS = 8  # the most similar sketches, whose images one that is to be kept is compared with


def thumbnail(image: Image.Image) -> bytes:
    """The RGB bytes of a decoded image at a few pixels a side."""
    size, smooth = (SIDE, SIDE), Image.Resampling.BILINEAR
    if image.mode != "RGB":
        image.info.pop("transparency", None)  # which a palette would warn about
        image = image.convert("RGB")
    return image.resize(size, smooth, reducing_gap=4).tobytes()


def patterns(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thumbnails at zero mean and unit variance [N, 3, cells], and their mean colours [N, 3]."""
    values = thumbnails.reshape(-1, SIDE * SIDE, 3).transpose(0, 2, 1).astype(np.float32, "C")
    colours = values.mean(2)
    values -= colours[:, :, None]
    contrast = np.sqrt(np.einsum("nck,nck->n", values, values) / THUMBNAIL_BYTES)
    values /= np.where(contrast < _MIN_CONTRAST, np.inf, contrast)[:, None, None]
    return values, colours


def _sketches(thumbnails: np.ndarray) -> np.ndarray:
    """[N, 36] unit vectors of the brightness at half the resolution; zeros for a blank image."""
    halving = np.eye(SIDE // 2, dtype=np.float32).repeat(2, 0)
    pooling = np.tile(np.kron(halving, halving), (3, 1))
    sketches = np.zeros((len(thumbnails), pooling.shape[1]), np.float32)
    for start in range(0, len(thumbnails), _CHUNK):
        values = patterns(thumbnails[start : start + _CHUNK])[0]
        sketches[start : start + _CHUNK] = values.reshape(-1, THUMBNAIL_BYTES) @ pooling
    return sketches / np.linalg.norm(sketches, axis=1, keepdims=True).clip(min=1e-6)


def signatures(thumbnails: np.ndarray) -> np.ndarray:
    """[N] int64 perceptual hashes, of which re-encoding flips few bits; 0 where there is none."""
    if not thumbnails.size:
        return np.zeros(len(thumbnails), np.int64)
    # Bits of a fixed polynomial, because stored hashes must outlast any random generator.
    squares = np.arange(1, 36 * 63 + 1).reshape(36, 63) ** 2 * 7919 % 10007
    planes = np.where(squares % 2, np.float32(1), np.float32(-1))
    return (_sketches(thumbnails) @ planes > 0) @ (1 << np.arange(63, dtype=np.int64))


def _difference(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """[N, values] what differs between patterns, less what a small move of the camera explains.

    The move is fitted to the gradients by least squares, as in one step of Lucas and Kanade's.
    """
    middle = ((ours + theirs) / 2).reshape(-1, 3, SIDE, SIDE)
    gradients = np.stack(np.gradient(middle, axis=(2, 3)), 1).reshape(-1, 2, THUMBNAIL_BYTES)
    difference = (ours - theirs).reshape(-1, THUMBNAIL_BYTES, 1)
    normal = gradients @ gradients.transpose(0, 2, 1) + np.eye(2, dtype=np.float32)
    shift = np.linalg.solve(normal, gradients @ difference).clip(-_MAX_SHIFT, _MAX_SHIFT)
    return difference[:, :, 0] - (shift * gradients).sum(1)


def look_alike(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[N] bool, for two arrays of N thumbnails."""
    (ours, our_colours), (theirs, their_colours) = patterns(first), patterns(second)
    difference = _difference(ours, theirs)
    same_scene = np.square(difference).mean(1) < _MAX_CHANGE**2
    same_objects = abs(difference).max(1) < _MAX_CELL_CHANGE
    same_colours = abs(our_colours - their_colours).max(1) < _MAX_COLOUR_CHANGE
    return same_scene & same_objects & same_colours


def _orders(sketches: np.ndarray) -> Iterator[np.ndarray]:
    """First the dataset's own order, in which a video's frames are neighbours."""
    yield np.arange(len(sketches))
    rng = np.random.default_rng(0)
    for _ in range(_ORDERS - 1):
        planes = rng.standard_normal((sketches.shape[1], 32), np.float32)
        codes = np.packbits(sketches @ planes > 0, 1).view(">u4")[:, 0]
        yield np.roll(np.argsort(codes, kind="stable"), rng.integers(_BLOCK))


def _best_pairs(
    thumbnails: np.ndarray,
    sketches: np.ndarray,
    order: np.ndarray,
    sets: np.ndarray,
) -> np.ndarray:
    """[2, P] rows: each image with its block's most similar one from another set."""
    side = min(_BLOCK, len(order))
    blocks = np.resize(order, (-(-len(order) // side), side))
    pairs = []
    for rows in np.array_split(blocks, -(-blocks.size // _CHUNK)):
        vectors, own = sketches[rows], sets[rows].astype(np.int32)
        similarity = vectors @ np.ascontiguousarray(vectors.transpose(0, 2, 1))
        similarity *= own[:, :, None] != own[:, None, :]
        best = similarity.argmax(2)
        close = np.take_along_axis(similarity, best[:, :, None], 2)[:, :, 0] > _MIN_LIKENESS
        found = np.stack((rows[close], np.take_along_axis(rows, best, 1)[close]))
        pairs.append(found[:, look_alike(thumbnails[found[0]], thumbnails[found[1]])])
    return np.concatenate(pairs, 1)


def merged(sets: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """[N] set numbers from 0, after uniting the sets of each pair of rows in `pairs` [2, P]."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and only for holding out

    count = int(sets.max()) + 1
    links = coo_array((np.ones(pairs.shape[1], bool), tuple(sets[pairs])), (count, count))
    return csgraph.connected_components(links, directed=False)[1][sets]


def unite_near_duplicates(thumbnails: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """[N] set numbers, after uniting those of `sets` that hold near-duplicates of each other."""
    if not thumbnails.size:
        return sets
    sketches = _sketches(thumbnails)
    for order in _orders(sketches):
        sets = merged(sets, _best_pairs(thumbnails, sketches, order, sets))
    return sets


def scenes(thumbnails: np.ndarray) -> np.ndarray:
    """[N] the row of the first image of each image's scene.

    In a video each frame resembles the next, although its ends have nothing in common. So a scene
    has only the images that resemble its first one.
    """
    firsts = np.arange(len(thumbnails))
    chains, left = unite_near_duplicates(thumbnails, firsts), firsts.copy()
    for _ in range(_MOST_SCENES):
        _, places, chain = np.unique(chains[left], return_index=True, return_inverse=True)
        leaders = left[places][chain]
        left, leaders = left[left != leaders], leaders[left != leaders]
        if not len(left):
            break
        alike = look_alike(thumbnails[left], thumbnails[leaders])
        firsts[left[alike]] = leaders[alike]
        left = left[~alike]
    return firsts


def without_repeats(thumbnails: np.ndarray, order: np.ndarray, known: int = 0) -> Iterator[int]:
    """Yield the rows of `order` that resemble no row yielded before, nor one of the first `known`.

    Each takes time in proportion to the number of those.
    """
    rows, sketches, kept = np.arange(len(thumbnails)), _sketches(thumbnails), known
    kept_sketches = sketches.copy()  # like `rows`, filled up to `kept`
    for row in order.tolist():
        likeness = kept_sketches[:kept] @ sketches[row]
        close = np.argsort(-likeness)[:_NEIGHBOURS]
        others = thumbnails[rows[close[likeness[close] > 0]]]  # a blank image resembles none
        if not look_alike(others, np.broadcast_to(thumbnails[row], others.shape)).any():
            rows[kept], kept_sketches[kept] = row, sketches[row]
            kept += 1
            yield row
