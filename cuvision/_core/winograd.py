"""The numbers of Winograd's F(4×4, 3×3). They are repeated in ``raw_kernels/winograd.cu``."""

TILE = 4  # results along each side
# The points of interpolation are 0, ±NEAR, ±FAR and infinity. With these, float32 errors are under
# half of what the usual 1 and 2 give, and every coefficient of a tile's transforms is exact.
POINTS = 6
NEAR, FAR = 0.625, 1.5
