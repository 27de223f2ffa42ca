"""Runs StyleGAN2 code from NVlabs, rosinality or BasicSR on these ops."""

from ganblot_fast.compat.fusion import accelerate
from ganblot_fast.compat.imports import install

__all__ = ["accelerate", "install"]
