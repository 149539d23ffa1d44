"""Made-up features, and an independent lilcom encoder for the fused arithmetic."""

import numpy as np


def log_mel(frames, bins=80, seed=0):
    """Smooth along both axes, so that stock lilcom picks its unstable coefficients."""
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((frames + 8, bins + 8))
    smooth = sum(noise[i : i + frames, j : j + bins] for i in range(8) for j in range(8))
    return (smooth / 3 + rng.standard_normal((frames, bins)) / 2 - 6).astype("f4")


def pack(integers):
    """A lilcom blob of these integers, header included."""
    numbers = [2 * n if n >= 0 else -2 * n - 1 for n in map(int, integers)]
    widths = [n.bit_length() for n in numbers]
    for i in range(1, len(widths)):
        widths[i] = max(widths[i], widths[i - 1] - 1)
    for i in reversed(range(len(widths) - 1)):
        widths[i] = max(widths[i], widths[i + 1] - 1)
    around = [widths[0], *widths, widths[-1]]
    fields = [(widths[0], 5)]
    for i, number in enumerate(numbers):
        before, width, after = around[i : i + 3]
        if width > 0:
            fields.append((0, 1) if after == width else (1 if after < width else 3, 2))
            fields.append((number, width - (before <= width and after <= width)))
        elif before > 0:
            run = next((n for n, w in enumerate(widths[i:]) if w), len(widths) - i)
            size = run.bit_length() - 1
            fields += [(1 << size, size + 1), (run, size)]
    bits = [value >> bit & 1 for value, size in fields for bit in range(size)]
    return b"L\0" + np.packbits(bits, bitorder="little").tobytes()


def fused_blob(matrix, up=251, left=195):
    """What a build that fuses multiply and add writes at tick power -5, and what that holds."""
    rows, columns = matrix.shape
    kept = np.zeros((rows + 1, columns + 1), "f4")
    residuals = np.zeros(matrix.shape, int)
    for diagonal in range(rows + columns - 1):
        i = np.arange(max(0, diagonal - columns + 1), min(rows, diagonal + 1))
        j = diagonal - i
        # The product is exact in float64, and so is the sum of two such similar numbers.
        guess = (kept[i + 1, j] * np.float32(left / 256)).astype("f8")
        guess = (guess + kept[i, j + 1].astype("f8") * (up / 256)).astype("f4")
        residuals[i, j] = np.rint((matrix[i, j] - guess) * 32)
        kept[i + 1, j + 1] = guess + (residuals[i, j] / 32).astype("f4")
    return pack([2, -5, rows, up, columns, left, *residuals.flat]), kept[1:, 1:]
