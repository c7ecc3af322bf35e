"""Array type aliases, and the tolerance for comparing times."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]

#: Times closer than this many years (five minutes) are equal. In floating point, 53.9 + 10 - 53.9
#: is not 10, and ages stored as float32 have errors of up to 4e-6.
TIME_TOLERANCE = 1e-5
