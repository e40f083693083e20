// Batch normalisation's work for each channel. In every kernel a thread owns one.
//
// Options:
//   REAL  the compute type
#include "blocks.cuh"
#include "normalization.cuh"
#include "numbers.cuh"

using real = REAL;

// What channel_sums.cu gave, and the table's row length.
struct Channels {
  int count, parts, sums;
  int64 pitch;
  real values;  // in each channel
};

struct Settings {
  int training;
  real momentum, eps;
};

INLINE int64 own_channel() { return int64(blockIdx.x) * THREADS + threadIdx.x; }

INLINE real total_of(const real* __restrict__ partial, const Channels& channels, int sum) {
  real total = 0;
#pragma unroll 8
  for (int part = 0; part < channels.parts; ++part)
    total += partial[(int64(part) * channels.sums + sum) * channels.count + own_channel()];
  return total;
}

// The mean is the centre plus `residue`, which one float could not hold.
struct Statistics {
  real residue, variance, inverse;

  INLINE Statistics(const real* __restrict__ partial, const Channels& channels, const real* running_var,
                    const Settings& settings) {
    if (settings.training) {
      residue = total_of(partial, channels, 0) / channels.values;
      variance = fma(-residue, residue, total_of(partial, channels, 1) / channels.values);
      if (variance < 0) variance = 0;
    } else {
      residue = 0, variance = running_var[own_channel()];
    }
    inverse = 1 / sqrt(variance + settings.eps);
  }
};

// Near enough to the means for a second pass to lose nothing.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
find_centres(const real* __restrict__ partial, Channels channels, real* __restrict__ centres) {
  if (own_channel() >= channels.count) return;
  const real mean = total_of(partial, channels, 0) / channels.values;
  centres[own_channel()] = is_finite(mean) ? mean : 0;
}

// In inference, `centres` are the running means. Any of the four parameters may be null.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
prepare_forward(const real* __restrict__ partial, Channels channels, const real* centres, real* running_mean,
                real* running_var, const real* __restrict__ weight, const real* __restrict__ bias,
                Settings settings, real* __restrict__ table) {
  const int64 channel = own_channel();
  if (channel >= channels.count) return;
  const Statistics statistics(partial, channels, running_var, settings);
  const real scale = statistics.inverse * (weight ? weight[channel] : 1), shift = bias ? bias[channel] : 0;
  table[CENTRE * channels.pitch + channel] = centres[channel];
  table[SCALE * channels.pitch + channel] = scale;
  table[SHIFT * channels.pitch + channel] = settings.training ? fma(-statistics.residue, scale, shift) : shift;
  if (!settings.training || !running_mean) return;
  const real unbiased = statistics.variance * (channels.values / (channels.values - 1)), kept = 1 - settings.momentum;
  running_mean[channel] = fma(settings.momentum, centres[channel] + statistics.residue, kept * running_mean[channel]);
  running_var[channel] = fma(settings.momentum, unbiased, kept * running_var[channel]);
}

// `gradients` are the weight's and then the bias's. In inference, the table is for the grads alone.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
prepare_backward(const real* __restrict__ partial, Channels channels, const real* __restrict__ centres,
                 const real* __restrict__ running_var, const real* __restrict__ weight, Settings settings,
                 real* __restrict__ table, real* __restrict__ gradients) {
  const int64 channel = own_channel();
  if (channel >= channels.count) return;
  const Statistics statistics(partial, channels, running_var, settings);
  const real of_bias = total_of(partial, channels, 2), products = total_of(partial, channels, 3);
  const real of_weight =
      (settings.training ? fma(-statistics.residue, of_bias, products) : products) * statistics.inverse;
  gradients[channel] = of_weight, gradients[channels.count + channel] = of_bias;
  const real scale = statistics.inverse * (weight ? weight[channel] : 1);
  const real slope = -scale * (statistics.inverse * of_weight / channels.values);
  const real shift = fma(-statistics.residue, slope, -scale * of_bias / channels.values);
  table[CENTRE * channels.pitch + channel] = settings.training ? centres[channel] : 0;
  table[SCALE * channels.pitch + channel] = settings.training ? slope : scale;
  table[SHIFT * channels.pitch + channel] = settings.training ? shift : 0;
  table[GRAD_SCALE * channels.pitch + channel] = scale;
}
