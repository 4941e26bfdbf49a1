"""Inner loops that Numba compiles. Compiled code that other compiled code calls belongs here, and only here."""
