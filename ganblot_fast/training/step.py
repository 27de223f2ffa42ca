"""One training step: the discriminator first, then synthesizer and segmentor together."""

import copy
import math

import torch
from torch import Tensor, nn

from ganblot_fast.model.discriminator import Discriminator
from ganblot_fast.model.segmentor import Segmentor
from ganblot_fast.model.style_encoder import StyleEncoder
from ganblot_fast.model.synthesizer import Synthesizer
from ganblot_fast.training import losses
from ganblot_fast.training.initial import noise_strengths
from ganblot_fast.training.settings import Settings
from ganblot_fast.training.texture import TextureEncoder
from ganblot_fast.training.windows import Windows

_AVERAGED_SHARE = 0.03  # Of the steps so far.
_WARM_UP_STEPS = 20
# At the full rate, noise strengths drop to zero before the grain has a use, and stay there.
_NOISE_RATE = 0.02


class Trainer:
    def __init__(
        self,
        synthesizer: Synthesizer,
        style_encoder: StyleEncoder,
        texture_encoder: TextureEncoder,
        settings: Settings,
    ) -> None:
        device = synthesizer.mapping.code_mean.device
        self.synthesizer = synthesizer
        self.averaged = copy.deepcopy(synthesizer).requires_grad_(False)
        self.segmentor = Segmentor(synthesizer.config).to(device)
        self.discriminator = Discriminator(synthesizer.config).to(device)
        self.style_encoder, self.texture_encoder = style_encoder, texture_encoder
        self.settings = settings
        self.steps_done = 0
        self.joint_optimiser = _adam(
            nn.ModuleList([synthesizer, self.segmentor]), settings.learning_rate, momentum=0.5
        )
        self.discriminator_optimiser = _adam(
            self.discriminator, settings.discriminator_learning_rate, momentum=0.0
        )

    def step(self, pairs: Windows, styles: Windows) -> dict[str, float]:
        """Learn from one batch and return its losses. Raise FloatingPointError on divergence."""
        fakes = self.synthesizer(pairs.masks, self._jitter(styles.codes))
        discriminator_loss = self._discriminator_loss(styles.images, fakes.detach())
        self._descend(self.discriminator_optimiser, discriminator_loss)

        own = self._self_supervision_terms(pairs)
        synthesis = self._synthesis_terms(fakes, pairs.masks, styles)
        total = losses.joint_loss(**own, synthesizer=losses.synthesizer_loss(**synthesis))
        self._descend(self.joint_optimiser, total)
        self._update_average()
        self.steps_done += 1
        terms = {"discriminator": discriminator_loss, **own, **synthesis, "real_band": own["band"]}
        return {name: value.item() for name, value in terms.items()}

    def _discriminator_loss(self, reals: Tensor, fakes: Tensor) -> Tensor:
        weight = self.settings.penalty_weight * self._lazy_weight(self.settings.penalty_interval)
        images = torch.cat([reals, fakes]).requires_grad_(weight > 0)
        scores = self.discriminator(images)
        loss = losses.pairing_loss(*scores.chunk(2))
        if weight:
            # Twice the mean over both halves is R1 + R2.
            loss = loss + weight * 2 * losses.gradient_penalty(scores, images)
        return loss

    def _self_supervision_terms(self, pairs: Windows) -> dict[str, Tensor]:
        logits = self.segmentor(pairs.images)
        # Binary going forward, or the segmentor would pass the image itself through soft values.
        soft = logits.sigmoid()
        masks = (logits > 0) + (soft - soft.detach())
        rebuilt = self.synthesizer(masks, self._jitter(pairs.codes))
        return {
            "band": losses.band_loss(logits, pairs.masks),
            "reconstruction": losses.reconstruction_loss(rebuilt, pairs.images),
        }

    def _synthesis_terms(self, fakes: Tensor, masks: Tensor, styles: Windows) -> dict[str, Tensor]:
        with torch.no_grad():
            real_scores = self.discriminator(styles.images)
        code = texture = fakes.new_zeros(())
        # The pretrained networks dwarf ours, so they see only the first image.
        if weight := self._lazy_weight(self.settings.code_interval):
            code = weight * losses.code_loss(self.style_encoder(fakes[:1]), styles.codes[:1])
        if weight := self._lazy_weight(self.settings.texture_interval):
            texture = weight * losses.texture_loss(
                self.texture_encoder(fakes[:1], masks[:1]),
                self.texture_encoder(styles.images[:1], styles.masks[:1]),
            )
        return {
            "adversarial": losses.pairing_loss(self.discriminator(fakes), real_scores),
            "band": losses.band_loss(self.segmentor(fakes), masks),
            "histogram": losses.histogram_loss(fakes, masks, styles.images, styles.masks),
            "code": code,
            "texture": texture,
        }

    def _lazy_weight(self, interval: int) -> int:
        return interval if self.steps_done % interval == 0 else 0

    def _jitter(self, codes: Tensor) -> Tensor:
        deviation = self.settings.code_noise * self.synthesizer.mapping.code_deviation
        return codes + deviation * torch.randn_like(codes)

    def _descend(self, optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        optimiser.zero_grad()
        loss.backward(inputs=weights)
        norm = torch.nn.utils.get_total_norm([weight.grad for weight in weights])
        if not (loss + norm).isfinite():
            raise FloatingPointError(f"the loss is not finite at step {self.steps_done + 1}")
        for group in optimiser.param_groups:
            group["lr"] = group["peak_lr"] * self._schedule()
        optimiser.step()

    def _schedule(self) -> float:
        """A short warm-up, level until half way, then down to a tenth."""
        warm_up = min(1, (self.steps_done + 1) / _WARM_UP_STEPS)
        descent = max(0, 2 * self.steps_done / self.settings.steps - 1)
        return warm_up * (0.55 + 0.45 * math.cos(math.pi * descent))

    @torch.no_grad()
    def _update_average(self) -> None:
        share = 1 / (1 + _AVERAGED_SHARE * self.steps_done)
        for average, weight in zip(
            self.averaged.parameters(), self.synthesizer.parameters(), strict=True
        ):
            average.lerp_(weight, share)


def _adam(network: nn.Module, rate: float, momentum: float) -> torch.optim.Adam:
    strengths = noise_strengths(network)
    others = [weight for weight in network.parameters() if all(weight is not s for s in strengths)]
    groups = [
        {"params": others, "peak_lr": rate},
        {"params": strengths, "peak_lr": _NOISE_RATE * rate},
    ]
    return torch.optim.Adam(groups, betas=(momentum, 0.99), fused=True)
