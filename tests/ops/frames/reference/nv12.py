import numpy as np

LUMA_SHARES = {"bt601": (0.299, 0.587, 0.114), "bt709": (0.2126, 0.7152, 0.0722)}


def to_rgb(surface, standard, full_range=False):
    """[H * 3 / 2, W] as [3, H, W], by inverting the standard's matrix from RGB to YCbCr."""
    luma = np.array(LUMA_SHARES[standard])
    blue, red = ([0, 0, 1] - luma) / (2 - 2 * luma[2]), ([1, 0, 0] - luma) / (2 - 2 * luma[0])
    height = len(surface) * 2 // 3
    uv = surface[height:].reshape(height // 2, -1, 2).repeat(2, 0).repeat(2, 1)
    codes = np.dstack([surface[:height], uv]).astype(np.float64)
    black, spans = (0, 255) if full_range else (16, np.array([219, 224, 224]))
    rgb = (codes - [black, 128, 128]) / spans @ np.linalg.inv([luma, blue, red]).T
    return (255 * rgb).clip(0, 255).transpose(2, 0, 1)
