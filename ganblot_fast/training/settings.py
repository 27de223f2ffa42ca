"""What a run can be told. The paper's loss weights are fixed, and live with the losses."""

from dataclasses import dataclass

from ganblot_fast.errors import InputError

WINDOW_UNIT = 16  # Windows' sides are multiples of this.


@dataclass(frozen=True)
class Settings:
    steps: int = 8000
    seed: int = 0
    batch: int = 4
    crop_size: int = 88
    variants: int = 1500  # Augmented strips, each of which costs one pass of CLIP.
    code_noise: float = 0.3  # In deviations. It keeps the mapping from memorising the strips.
    learning_rate: float = 0.004
    discriminator_learning_rate: float = 0.012
    penalty_weight: float = 0.05  # The gamma of R1 and R2.
    # Costly terms are computed every so many steps, and weigh that many times more.
    penalty_interval: int = 4
    texture_interval: int = 2
    code_interval: int = 16
    save_interval: int = 250

    def __post_init__(self) -> None:
        for name, least in {"steps": 1, "seed": 0, "batch": 1, "crop_size": WINDOW_UNIT}.items():
            if not least <= (value := getattr(self, name)) < 2**63:
                bound = f"at least {least}" if value < least else "below 2^63"
                raise InputError(f"{name.replace('_', ' ')} must be {bound}, not {value}")
