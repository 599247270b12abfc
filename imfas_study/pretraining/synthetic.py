"""Synthetic searches: each run's curve is a formula whose parameters depend on its hyperparameters.

A run's error falls from 1 towards an asymptote, as a power law in its summed learning rate. The current
rate adds an excess error and noise, which annealing removes again. A rate above a critical one slows learning
for good. Each search samples its own sizes for these effects, so that ranks are settled early in some
searches, cross late in others, and are mostly noise in a few.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from imfas_core.utils.curves import Array
from imfas_study.pretraining.configurations import sample_configurations
from imfas_study.pretraining.corpus import Corpus
from imfas_study.pretraining.sampler import FAMILY_PROBABILITIES, ParameterSampler
from imfas_study.pretraining.schedules import Schedule, compute_schedule, sample_decays


def generate_searches(
    rng: np.random.Generator,
    search_count: int,
    run_count: int,
    fractions: Array,
    family_probabilities: Mapping[str, float] = FAMILY_PROBABILITIES,
) -> Corpus:
    """Generate complete searches, with a score at each of the `fractions` of the plan."""
    # In some logs the first score comes well before the first full step.
    shape = (search_count, 1, 1)
    offset = (rng.random(shape) < 0.3) * rng.uniform(0, 0.8, shape) * fractions[0]
    times = (fractions - offset) / (1 - offset)
    return CurveModel(ParameterSampler(rng, search_count, run_count, times, family_probabilities)).to_corpus()


class CurveModel:
    """One batch of searches. Arrays broadcast to (search_count, run_count, step_count)."""

    def __init__(self, sampler: ParameterSampler) -> None:
        self.sampler, self.times = sampler, sampler.times
        self.uniform, self.log_uniform = sampler.sample_uniform, sampler.sample_log_uniform
        self.flag = sampler.sample_flag
        self.hyperparameters, self.log_learning_rate, self.traits = sample_configurations(sampler)

    @cached_property
    def log_step_size(self) -> Array:
        """The logarithm of the effective learning rate, centered."""
        coupling = self.log_uniform(
            0.1, 1.3, sweep=(0.1, 1.7), recipes=(0.1, 0.6), annealing=(0.02, 0.5), boosting=(0.05, 0.7)
        )
        sensitivity = self.uniform(0.4, 1, recipes=(0.1, 0.7), annealing=(0.7, 1), boosting=(0.9, 1))
        return sensitivity * self.log_learning_rate + coupling * self.traits.step_size

    @cached_property
    def step_size_std(self) -> Array:
        """The standard deviation of `log_step_size` within each search."""
        return self.log_step_size.std(1, keepdims=True)

    @cached_property
    def standardized_step_size(self) -> Array:
        """`log_step_size` with variance 1 within each search."""
        return self.log_step_size / (self.step_size_std + 0.1)

    @cached_property
    def schedule(self) -> Array:
        """The learning rate over its peak, warmup aside. A search's runs share it, or have their own."""
        rng, traits, shape = self.sampler.rng, self.traits, self.sampler.search_shape
        anneals = self.flag(0.65, sweep=0.3, reward=0.25, annealing=0.95, boosting=0)
        is_complete = self.sampler.family_masks["noise_floor"]
        schedules = sample_decays(rng, shape, is_complete) * anneals
        is_mixed = self.flag(0.2, recipes=0.8, sweep=0.1, boosting=0)
        schedules = np.where(
            is_mixed, (schedules + np.floor(1.5 * traits.schedule_type)) % len(Schedule), schedules
        )
        length_std = self.flag(0.22, recipes=0.9, sweep=0, annealing=0.1) * self.uniform(0, 0.5)
        lengths = np.exp(length_std * traits.schedule_length)
        # Some plans end before their schedule does.
        lengths = lengths * np.where(self.flag(0.25, annealing=0.05), self.uniform(1, 1.6), 1)
        # In some searches, schedules end together but decay earlier or later.
        onset_std = self.flag(0.05, annealing=0.2) * self.uniform(0.2, 0.9)
        times = (self.times / lengths) ** np.exp(onset_std * traits.schedule_length)
        has_restarts = self.flag(0.04, recipes=0.4) & (schedules == Schedule.COSINE) & (lengths < 1)
        return compute_schedule(rng, schedules, np.where(has_restarts, times % 1, times), is_complete)

    @cached_property
    def warmup(self) -> Array:
        """The factor of the learning rate's linear warmup."""
        has_warmup = self.flag(0.35, recipes=0.8, annealing=0.7, boosting=0)
        length_std = 0.7 * self.flag(0.4, recipes=1)
        lengths = has_warmup * self.log_uniform(0.01, 0.15) * np.exp(length_std * self.traits.warmup)
        return (self.times / (1e-3 + lengths)).clip(0, 1)

    @cached_property
    def has_critical_rate(self) -> Array:
        """Whether the search has a critical rate, beyond which a run learns more slowly for good."""
        return self.flag(0.2, annealing=0.45, sweep=0.3, recipes=0.1, boosting=0, noise_floor=0)

    @cached_property
    def damage(self) -> Array:
        """How far a rate above the critical one has slowed a run, as dead units or saturated attention do."""
        critical_step_size = self.uniform(-0.5, 1.5, annealing=(-1.3, 1.3)) * self.step_size_std
        log_excess = self.log_step_size - critical_step_size + self.uniform(0, 0.25) * self.traits.instability
        onset = -np.expm1(-((self.times / self.log_uniform(0.01, 0.3)) ** 2))
        return self.has_critical_rate * onset * np.exp(self.uniform(1.1, 2.8) * log_excess)

    @cached_property
    def progress(self) -> Array:
        """The summed learning rate, in units in which 1 is a substantial part of the learning."""
        traits = self.traits
        log_speed = self.log_step_size + self.log_uniform(0.03, 0.4, annealing=(0.01, 0.2)) * traits.speed
        log_speed += (
            self.uniform(-0.25, 0.5, sweep=(0, 0), reward=(0, 0.7), annealing=(-0.1, 0.15)) * traits.quality
        )
        typical_speed = self.log_uniform(
            3,
            100,
            reward=(0.3, 10),
            sweep=(2, 40),
            recipes=(40, 500),
            annealing=(15, 1000),
            boosting=(3, 60),
            noise_floor=(60, 1500),
        )
        # Beyond some rate, learning gets no faster.
        max_speed = self.log_uniform(25, 1000, annealing=(2000, 100_000))
        speed = 1 / (np.exp(-log_speed) / typical_speed + 1 / max_speed)
        factors = self.schedule ** self.uniform(0.4, 1) * self.warmup
        interval_factors = factors - np.diff(factors, prepend=factors[..., :1]) / 2
        progress = speed * np.cumsum(interval_factors * self.sampler.intervals / (1 + self.damage), axis=-1)
        # A run beyond the critical rate is unstable: it loses some of its progress, and regains it.
        setback_std = self.log_uniform(0.07, 0.35) * self.damage / (1 + self.damage) * self.schedule**0.5
        progress = progress * np.exp(setback_std * self.sampler.sample_noise(self.log_uniform(0.005, 0.08)))

        delay = self.flag(0.17, reward=0.7, annealing=0.07, boosting=0) * self.log_uniform(0.1, 3)
        delay = delay * np.exp(self.log_uniform(0.1, 1) * traits.delay)
        return progress * expit(4 * np.log(progress / (delay + 1e-9)))

    @cached_property
    def unlearned(self) -> Array:
        """The fraction of the reducible error that remains."""
        exponent = self.log_uniform(
            0.35,
            3,
            recipes=(0.4, 1.5),
            sweep=(0.3, 1.5),
            annealing=(0.15, 1),
            boosting=(1, 6),
            noise_floor=(0.45, 1.2),
        )
        exponent_std = self.log_uniform(
            0.02, 0.3, sweep=(0.01, 0.12), recipes=(0.02, 0.15), annealing=(0.002, 0.05)
        )
        exponent = exponent * np.exp(exponent_std * self.traits.exponent)
        unlearned = (1 + self.progress / exponent) ** -exponent
        # An initial transient, which says little about how the run continues.
        duration = self.flag(0.6, sweep=0.2, recipes=1, annealing=0.3, boosting=0) * self.log_uniform(
            0.01, 0.07
        )
        duration = duration * np.exp(self.uniform(0.2, 0.7) * self.traits.warmup)
        transient = np.exp(-((self.times / (duration + 1e-9)) ** self.uniform(1, 2)))
        return unlearned + (1 - unlearned) * transient

    @cached_property
    def log_odds_advantage(self) -> Array:
        """How far each run's asymptotic error is below the search's typical one, in log odds."""
        quality = self.traits.quality
        skewed = quality - self.uniform(0, 0.4) * quality**2
        skewed += 0.35 * self.sampler.sample_normal() * self.standardized_step_size
        return skewed * self.log_uniform(
            0.04,
            1,
            sweep=(0.01, 0.2),
            reward=(0.3, 2.5),
            recipes=(0.02, 0.25),
            annealing=(0.002, 0.1),
        )

    @cached_property
    def noise_scale(self) -> Array:
        """The size of the gradient noise at the peak learning rate. Near 1, a run is not yet unstable."""
        stable_range = self.uniform(0, 0, sweep=(-0.3, 1.5)) * self.step_size_std
        log_scale = self.uniform(0.4, 1.2, annealing=(0.35, 1)) * (self.log_step_size - stable_range)
        instability_std = self.uniform(0, 0.4, recipes=(0.1, 0.7), annealing=(0, 0.1))
        return np.exp(log_scale + instability_std * self.traits.instability)

    @cached_property
    def excess_error(self) -> Array:
        """The error that the learning rate adds: a part that annealing removes, and a permanent one."""
        size = self.log_uniform(
            0.002,
            0.6,
            sweep=(0.002, 0.08),
            reward=(0.002, 0.2),
            recipes=(0.02, 0.2),
            annealing=(0.03, 0.6),
            boosting=(1e-4, 1e-3),
        )
        # A well-chosen range of rates brackets the one at which the excess offsets the faster progress.
        balanced_size = np.median(self.unlearned[..., -1:], 1, keepdims=True) * self.log_uniform(
            0.5, 8, noise_floor=(2, 30)
        )
        balanced_size = balanced_size * np.where(self.has_critical_rate, self.log_uniform(0.02, 0.4), 1)
        size = np.where(self.flag(0.1, annealing=0.9, boosting=0), balanced_size.clip(0.002, 0.6), size)
        jitter_std = self.log_uniform(
            0.1, 0.9, recipes=(0.02, 0.3), annealing=(0.003, 0.15), noise_floor=(0.001, 0.05)
        )
        jitter = np.exp(jitter_std * self.sampler.sample_noise(self.log_uniform(0.003, 0.08)))
        transient = (
            size * self.noise_scale * self.schedule ** self.uniform(0.5, 1, annealing=(0.7, 1.1)) * jitter
        )
        permanent = self.flag(0.55, boosting=1, sweep=0.7, annealing=0.4, noise_floor=0.1) * self.log_uniform(
            0.002, 0.1, annealing=(2e-4, 0.02)
        )
        return transient + permanent * self.noise_scale ** self.uniform(1, 2)

    def _sample_log_odds(self) -> Array:
        """Return the log odds of the error, before noise."""
        asymptote = expit(self.uniform(-3, 0.3, reward=(-1.5, 2)) - self.log_odds_advantage)
        reducible = self.unlearned + (1 - self.unlearned) * self.excess_error / (1 + self.excess_error)
        log_odds = logit((asymptote + (1 - asymptote) * reducible).clip(1e-6, 1 - 1e-6))
        log_odds = log_odds - self._sample_late_gain(log_odds)
        never_crosses = self.flag(0.1, recipes=0, annealing=0)
        return np.where(never_crosses, log_odds.mean(1, keepdims=True) - self.log_odds_advantage, log_odds)

    def _sample_late_gain(self, log_odds: Array) -> Array:
        """Return gains that no early score shows, sized by the spread of the better runs' final errors."""
        low, high = np.quantile(log_odds[..., -1:], [0.1, 0.6], axis=1, keepdims=True)
        spread = (high - low) / 1.5
        size = (
            self.flag(0.2, recipes=1, sweep=0.1, annealing=0.1)
            * self.log_uniform(0.2, 1.2, recipes=(1, 4))
            * spread
        )
        early_log_odds = log_odds[..., [log_odds.shape[-1] // 3]]
        early_deficit = (early_log_odds - np.median(early_log_odds, 1, keepdims=True)) / (spread + 1e-9)
        gain = (
            self.traits.late_gain + self.uniform(0, 0.5) * early_deficit.clip(-1.5, 0.5) + self.uniform(0, 1)
        )
        onset = self.uniform(0.2, 0.9, recipes=(0.4, 0.9))
        onset = onset * np.exp(self.uniform(0, 0.3) * self.traits.schedule_length)
        return size * gain * expit(self.log_uniform(5, 20) * (self.times - onset)) * (1 - self.unlearned)

    def _sample_noise(self) -> Array:
        """Return noise in log odds, so that it vanishes for runs that have not begun to learn."""
        sampler = self.sampler
        std = self.log_uniform(
            0.002,
            0.2,
            reward=(0.08, 1.5),
            recipes=(0.001, 0.03),
            sweep=(0.002, 0.08),
            annealing=(5e-4, 0.02),
            boosting=(0.002, 0.05),
        )
        std = std * np.exp(self.uniform(0, 0.5) * self.traits.instability)
        white_noise = self.schedule ** self.uniform(0, 0.6) * sampler.sample_noise()
        drift = self.log_uniform(0.1, 2) * sampler.sample_noise(self.log_uniform(0.15, 2))
        spike_rate = self.flag(0.35, annealing=0.2, boosting=0) * self.log_uniform(0.003, 0.08)
        has_spike = (
            sampler.rng.random(sampler.step_shape) < spike_rate * self.noise_scale.clip(max=5) * self.schedule
        )
        spikes = has_spike * sampler.rng.exponential(self.log_uniform(0.3, 3), sampler.step_shape)
        # Runs that see the same batches share their noise.
        shared_noise = (
            self.flag(0.3, annealing=0.6)
            * self.log_uniform(0.5, 4)
            * sampler.sample_noise()[:, :1]
            * self.schedule**0.5
        )
        return std * (white_noise + drift) + std.mean(1, keepdims=True) * shared_noise + spikes

    def _sample_overfitting(self) -> Array:
        """Return the error that grows once a run has made more progress than its data supports."""
        overfits = self.flag(0.3, reward=0, recipes=0.15, annealing=0.05, boosting=0.9)
        size = (
            overfits * self.log_uniform(0.003, 0.2) * np.exp(self.uniform(0.2, 1) * self.traits.instability)
        )
        onset = self.log_uniform(0.2, 1.5) * np.quantile(self.progress[..., -1:], 0.7, axis=1, keepdims=True)
        return size * np.log1p((self.progress / (onset + 1e-6)) ** 2) * (1 - self.unlearned)

    def _sample_failures(self) -> tuple[Array, Array]:
        """Return masks of the steps at which a run has diverged, and of the runs that never learn."""
        sampler, step_size = self.sampler, self.standardized_step_size
        can_diverge = self.flag(0.25, sweep=0.5, annealing=0.15, boosting=0, unstable=1)
        hazard = can_diverge * self.log_uniform(0.01, 0.2, unstable=(0.5, 8))
        hazard = hazard * np.minimum(self.noise_scale**2, 100)
        hazard = hazard * self.times ** self.uniform(0.1, 0.8, unstable=(0, 0.05))
        has_diverged = hazard > sampler.rng.exponential(size=sampler.run_shape)
        fragility = self.uniform(0.5, 1, sweep=(0.1, 0.5)) * self.traits.delay
        fragility += self.uniform(-0.8, 1.2, sweep=(1, 1)) * step_size
        threshold = self.uniform(0.5, 2.5, reward=(-1, 2), sweep=(0.2, 1.6))
        can_fail = self.flag(0.2, reward=0.5, sweep=0.6, annealing=0.05, boosting=0)
        return has_diverged, can_fail & (fragility > threshold)

    def _sample_accuracy(self, error: Array) -> Array:
        """Return a score with sampling noise, a ceiling and ties."""
        sampler = self.sampler
        noise = sampler.sample_noise() + self.uniform(0, 1) * sampler.rng.normal(size=sampler.run_shape)
        noise = np.where(self.flag(0.5) & (error == 1), 0, noise)  # a failed network predicts one class
        noise_std = self.flag(0.55) * self.log_uniform(3e-4, 0.005, reward=(0.003, 0.15))
        ceiling = np.where(self.flag(0.02, reward=0.3), self.uniform(0.4, 0.95), 1)
        accuracy = np.minimum((1 - error).clip(0) + noise_std * noise, ceiling)
        level_count = self.log_uniform(100, 30_000, reward=(10, 3000), recipes=(3000, 1e5)).round()
        return np.round(accuracy * level_count) / level_count

    def _sample_loss(self, error: Array, has_diverged: Array) -> Array:
        """Return a positive loss. That of a diverged run stays at its start, explodes or is infinite."""
        sampler = self.sampler
        loss = np.exp(self.log_uniform(0.2, 3.5, annealing=(0.6, 3)) * error.clip(0, 3))
        loss = loss * (1 + self.flag(0.4) * (self.excess_error - 1).clip(0) ** 2)
        nearly_zero_loss = error - self.uniform(0.5, 0.97) * error.min((1, 2), keepdims=True)
        loss = np.where(self.flag(0.15, annealing=0.05), nearly_zero_loss, loss)
        growth_rate = (
            self.flag(0.6, unstable=1)
            * self.log_uniform(3, 60, unstable=(10, 300))
            * sampler.rng.exponential(size=sampler.run_shape)
        )
        diverged_time = np.cumsum(has_diverged * sampler.intervals, -1)
        loss = loss * np.exp((growth_rate * np.sqrt(diverged_time)).clip(max=80))
        return np.where(has_diverged & self.flag(0.35, unstable=0), np.inf, loss)

    def _apply_early_stopping(self, utility: Array) -> Array:
        """In some searches, keep a run's best score from the step at which it has stopped improving."""
        best_so_far = np.maximum.accumulate(utility, -1)
        is_worse = utility < best_so_far
        is_stalled = is_worse & np.roll(is_worse, 1, -1) & np.isfinite(utility)
        has_stopped = np.logical_or.accumulate(is_stalled, -1) & self.flag(0.02, boosting=0.5)
        stopped_utility = np.take_along_axis(best_so_far, is_stalled.argmax(-1, keepdims=True), -1)
        return np.where(has_stopped, stopped_utility, utility)

    def to_corpus(self) -> Corpus:
        """Sample the curves, as accuracies, rewards or losses."""
        error = expit(self._sample_log_odds() + self._sample_noise()) + self._sample_overfitting()
        has_diverged, never_learns = self._sample_failures()
        error = np.where(has_diverged | never_learns, 1, error)
        is_accuracy = self.flag(0.45, reward=1, annealing=0.2, unstable=0)
        utility = np.where(is_accuracy, self._sample_accuracy(error), -self._sample_loss(error, has_diverged))
        is_unbounded = is_accuracy & self.flag(0, reward=1)
        base_learning_rates = np.exp(self.log_learning_rate)
        return Corpus(
            utility=self._apply_early_stopping(utility),
            upper_bound=np.where(is_unbounded, np.inf, is_accuracy)[:, 0, 0],
            hyperparameters=self.hyperparameters,
            base_learning_rates=base_learning_rates[..., 0],
            learning_rates=base_learning_rates * self.schedule * self.warmup,
        )
