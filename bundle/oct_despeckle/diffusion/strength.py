"""What t does when it is not the step that matches a scan's noise.

A network trained on speckle learns to read the noise from the scan, and gives nearly the same x̂₀ at any t. That makes
it forgiving of the estimate, but leaves t without its meaning in the paper, where less keeps grain and more smooths.
"""

from scipy.ndimage import gaussian_filter

from oct_despeckle.arrays import Floats

#: Pixels of blur for each unit of σ asked for beyond the scan's own.
BLUR_PER_SIGMA = 6.0


def temper(clean: Floats, noisy: Floats, *, asked: float, measured: float) -> Floats:
    """With too small a σ, stop short on the line from the scan to x̂₀, as DDIM would. With too large a one, blur x̂₀.

    Both start gently, so that one t can serve a cohort whose noise varies a little.
    """
    if asked < measured:
        return clean + (1 - asked / measured) ** 2 * (noisy - clean)
    return gaussian_filter(clean, BLUR_PER_SIGMA * (asked - measured), axes=(-2, -1))
