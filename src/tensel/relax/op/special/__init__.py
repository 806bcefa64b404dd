"""Special functions, such as the gamma and Bessel functions. Start at `operators`.

All are computed in float64, by series, continued fractions and polynomial fits. The coefficients
are worked out at first use, from the formulas beside them.
"""
