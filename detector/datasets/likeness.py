"""Whether two thumbnails show one picture, perhaps shifted, zoomed or exposed differently.

Pictures of one kind, such as scans of different heads, share their outlines. So the two are laid over each other, and
their texture is compared. Faint parts count as much as bold ones, and long edges, which any two outlines share, hardly
count.
"""

from functools import cache

import numpy as np

SIDE, COARSE_SIDE = 48, 16
# Copies correlate at 0.85 or more, and strangers that share an outline at up to about 0.65.
MIN_COARSE_CORRELATION, MIN_CORRELATION = 0.5, 0.72
MIN_OVERLAP = 0.55  # The share of each picture that the other must show.
FAINTEST = 0.02  # Detail under this share of a picture's contrast fades out, since it is mostly noise.
MIN_UNCHANGED = 0.55  # The share of a fixed camera's view that two of its frames have in common.
MIN_SLOPE = 0.2  # In grey levels a pixel.
PAIRS_AT_ONCE = 32  # Few enough for the processor's cache.


def shrunk(thumbnails: np.ndarray) -> np.ndarray:
    """(N, SIDE, SIDE) -> (N, COARSE_SIDE, COARSE_SIDE) sums of grey levels."""
    factor = SIDE // COARSE_SIDE
    cells = thumbnails.reshape(len(thumbnails), COARSE_SIDE, factor, COARSE_SIDE, factor)
    return cells.sum(axis=2, dtype=np.int16).sum(axis=3, dtype=float)


def are_alike(first: np.ndarray, second: np.ndarray, zoom: np.ndarray) -> np.ndarray:
    """(P,) bool, for P pairs of thumbnails. `zoom` is a guess at the second's scale in each pair."""
    alike = _unchanged_share(first, second) >= MIN_UNCHANGED
    if (rest := ~alike).any():
        alike[rest] = _correlation(first[rest], second[rest], zoom[rest]) >= MIN_CORRELATION
    return alike


def _unchanged_share(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(P,): the share of the pixels that have the same slope in both. Flat parts are no evidence, and are left out."""
    blur = _blur(SIDE, 1)
    slope = np.gradient(blur, axis=0)[::2]
    a, b = (np.stack([slope @ levels @ blur[::2].T, blur[::2] @ levels @ slope.T]) for levels in (first, second))
    return (((a - b) ** 2).sum(axis=0) + MIN_SLOPE**2 < 0.1 * (a**2 + b**2).sum(axis=0)).mean(axis=(1, 2))


def _correlation(first: np.ndarray, second: np.ndarray, zoom: np.ndarray) -> np.ndarray:
    """(P,): how well the textures agree once they are aligned, up to 1."""
    a, b, zoom = _detail(shrunk(first), 2), _detail(shrunk(second), 2), np.stack([zoom, zoom], axis=1)
    shift = _best_shift(a, _resampled(b, zoom, 0 * zoom)[0]) * zoom
    zoom, shift, correlation = _align(a, b, zoom, shift, steps=4)
    close, scores = correlation >= MIN_COARSE_CORRELATION, np.zeros(len(a))
    if close.any():
        a, b = _texture(first[close].astype(float)), _texture(second[close].astype(float))
        _, shift, correlation = _align(a, b, zoom[close], shift[close] * SIDE / COARSE_SIDE, steps=2)
        # A lone shape on a plain ground is like any other, so the less texture, the closer the match must be.
        textured = np.minimum(*((abs(texture) > 0.2).mean(axis=(1, 2)) for texture in (a, b)))
        is_convincing = (abs(shift).max(axis=1) <= SIDE * textured**2) & (correlation > 1 - 2 * textured)
        scores[close] = correlation * is_convincing
    return scores


@cache
def _blur(side: int, sigma: float) -> np.ndarray:
    """The matrix of a Gaussian blur along one axis."""
    weights = np.exp(-0.5 * ((np.arange(side)[:, None] - np.arange(side)) / sigma) ** 2).round(6)
    return weights / weights.sum(axis=1, keepdims=True)


def _detail(levels: np.ndarray, sigma: float) -> np.ndarray:
    """What a blur of `sigma` pixels takes away, divided by its strength in that part of the picture."""
    slight, blur = _blur(levels.shape[1], 0.6), _blur(levels.shape[1], sigma)
    detail = slight @ levels @ slight.T - blur @ levels @ blur.T
    floor = (FAINTEST * levels.std(axis=(1, 2), keepdims=True)) ** 2 + 0.01
    return detail / np.sqrt(blur @ detail**2 @ blur.T + floor)


def _texture(levels: np.ndarray) -> np.ndarray:
    """Fine detail, faded where it runs in one direction. The measure is that of Harris's corner detector."""
    detail, blur = _detail(levels, 1.5), _blur(SIDE, 2)
    down, across = np.gradient(detail, axis=(1, 2))
    yy, xx, xy = (blur @ product @ blur.T for product in (down * down, across * across, down * across))
    return detail * 4 * (xx * yy - xy**2) / ((xx + yy) ** 2 + 1e-4)


def _best_shift(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(P, 2) whole pixels down and across, from the peak of the cross-correlation."""
    side = a.shape[1]
    surface = np.fft.irfft2(np.fft.rfft2(a).conj() * np.fft.rfft2(b)).reshape(len(a), -1).round(6)
    peaks = np.stack(np.divmod(surface.argmax(axis=1), side), axis=1)
    return (peaks + side / 2) % side - side / 2


def _align(
    a: np.ndarray, b: np.ndarray, zoom: np.ndarray, shift: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Refines the (P, 2) zoom and shift that lay `b` over `a`, by Lucas and Kanade's method. Adds the correlation."""
    count, side = a.shape[:2]
    axis = np.arange(side) - (side - 1) / 2
    down, across = np.gradient(a, axis=(1, 2))
    slopes = np.stack([down * axis[:, None], across * axis, down, across], axis=1).reshape(count, 4, -1)
    # Central differences understate the slopes of fine detail, so whole steps would overshoot.
    solver = 0.8 * np.linalg.inv(slopes @ slopes.transpose(0, 2, 1) + 1e-3 * np.eye(4))
    for _ in range(steps):
        moved, overlap = _resampled(b, zoom, shift)
        change = (solver @ (slopes @ ((a - moved) * overlap).reshape(count, -1, 1)))[..., 0]
        zoom, shift = zoom + change[:, :2], shift + change[:, 2:]
    moved, overlap = _resampled(b, zoom, shift)
    a, moved = a * overlap, moved * overlap
    product, *energies = (np.einsum("pyx,pyx->p", *pair) for pair in ((a, moved), (a, a), (moved, moved)))
    enough = overlap.mean(axis=(1, 2)) * np.minimum(zoom.prod(axis=1), 1) >= MIN_OVERLAP
    return zoom, shift, enough * product / np.sqrt(energies[0] * energies[1] + 1e-3)


def _resampled(images: np.ndarray, zoom: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Images zoomed about their centres and shifted, and the mask of the pixels that they still cover."""
    side = images.shape[1]
    places = (np.arange(side) - (side - 1) / 2) * zoom[..., None] + shift[..., None] + (side - 1) / 2
    inside = (places > -0.5) & (places < side - 0.5)
    places = places.clip(0, side - 1)
    before, each = np.minimum(places.astype(int), side - 2), np.arange(len(images))[:, None]
    for rows, weight in zip(before.swapaxes(0, 1), (places - before).swapaxes(0, 1)[..., None], strict=True):
        images = (images[each, rows] * (1 - weight) + images[each, rows + 1] * weight).swapaxes(1, 2)
    return images, inside[:, 0, :, None] & inside[:, 1, None]
