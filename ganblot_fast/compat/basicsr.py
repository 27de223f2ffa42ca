"""The modules of BasicSR's ops, where they differ from rosinality's."""

from ganblot_fast.compat import rosinality


class FusedLeakyReLU(rosinality.FusedLeakyReLU):
    def __init__(self, channel: int, negative_slope: float = 0.2, scale: float = 2**0.5) -> None:
        super().__init__(channel, True, negative_slope, scale)


FUSED_ACT = {"fused_act": {**rosinality.MODULES["fused_act"], "FusedLeakyReLU": FusedLeakyReLU}}
UPFIRDN2D = {"upfirdn2d": rosinality.MODULES["upfirdn2d"]}
