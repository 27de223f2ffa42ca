"""The `convolve` primitive in three steps: modulate, convolve, then blur and finish."""

from collections.abc import Callable

from torch import Tensor

from ganblot_fast.ops import convolution
from ganblot_fast.ops.primitives import Epilogue, Ramp, Window
from ganblot_fast.ops.tensors import layout_of

# One pass over `source`: (source, taps, window, epilogue, like). Without taps it does not filter.
# The result has the dtype and layout of `like`.
Finish = Callable[[Tensor, Tensor | None, Window, Epilogue, Tensor], Tensor]


def convolve_in_steps(
    finish: Finish,
    x: Tensor,
    weight: Tensor,
    window: Window,
    blur: Tensor | None,
    styles: Tensor | None,
    epilogue: Epilogue,
) -> Tensor:
    """Around torch's convolution, which on a GPU is cuDNN's."""
    scaled = x if styles is None else finish(x, None, Window(), Epilogue(styles), x)
    window, rest = split_window(window, weight)
    y = convolution.convolve(None, scaled, weight, window)
    is_bare = not any(isinstance(part, Tensor) for part in (blur, *epilogue))
    # Autocast may have changed the dtype.
    if is_bare and (rest, epilogue.ramp, y.dtype) == (Window(), Ramp(), x.dtype):
        return y.contiguous(memory_format=layout_of(x))
    return finish(y, blur, rest, epilogue, x)


def split_window(window: Window, weight: Tensor) -> tuple[Window, Window]:
    """The convolution's window and the blur's, which pads or crops what was upsampled."""
    if window.up == (1, 1):
        return window, Window()
    (height, width), (up_x, up_y) = weight.shape[2:], window.up
    whole = Window(window.up, padding=(width - 1, width - up_x, height - 1, height - up_y))
    return whole, Window(padding=window.padding_after_transposed(weight.shape))
