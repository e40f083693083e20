// Batch normalisation's work for each channel. In every kernel a thread owns one channel.
//
// Options:
//   REAL  the compute type
#include "common/block_size.cuh"
#include "normalization/normalization.cuh"
#include "common/numbers.cuh"

using real = REAL;

// Describes `partial`, the [parts, sums, count] array from channel_sums.cu.
struct ChannelSums {
  int count, parts, sums;
  int64 pitch;  // the step between the rows of `table`, which the kernels below fill
  real values;  // the number of values in each channel
};

struct Settings {
  int training;
  real momentum, eps;
};

INLINE int64 thread_channel() { return int64(blockIdx.x) * THREADS + threadIdx.x; }

// Adds up one of this thread's sums over the parts. With d = input - centre, sums 0 to 3 are of d, d * d, grad and
// grad * d.
INLINE real total_of(const real* __restrict__ partial, const ChannelSums& channels, int sum) {
  real total = 0;
#pragma unroll 8
  for (int part = 0; part < channels.parts; ++part)
    total += partial[(int64(part) * channels.sums + sum) * channels.count + thread_channel()];
  return total;
}

// The mean is centre + `residue`, kept as two numbers because one float would round the residue away.
struct Statistics {
  real residue, variance, inverse_std;

  INLINE Statistics(const real* __restrict__ partial, const ChannelSums& channels, const real* running_var,
                    const Settings& settings) {
    if (settings.training) {
      residue = total_of(partial, channels, 0) / channels.values;
      variance = fma(-residue, residue, total_of(partial, channels, 1) / channels.values);
      if (variance < 0) variance = 0;
    } else {
      residue = 0, variance = running_var[thread_channel()];
    }
    inverse_std = 1 / sqrt(variance + settings.eps);
  }
};

// Approximate means, near enough that a second pass of sums about them loses nothing to cancellation.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
find_centres(const real* __restrict__ partial, ChannelSums channels, real* __restrict__ centres) {
  if (thread_channel() >= channels.count) return;
  const real mean = total_of(partial, channels, 0) / channels.values;
  centres[thread_channel()] = is_finite(mean) ? mean : 0;
}

// In inference, `centres` are the running means. The running statistics, `weight` and `bias` may be null.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
prepare_forward(const real* __restrict__ partial, ChannelSums channels, const real* centres, real* running_mean,
                real* running_var, const real* __restrict__ weight, const real* __restrict__ bias,
                Settings settings, real* __restrict__ table) {
  const int64 channel = thread_channel();
  if (channel >= channels.count) return;
  const Statistics statistics(partial, channels, running_var, settings);
  const real scale = statistics.inverse_std * (weight ? weight[channel] : 1), shift = bias ? bias[channel] : 0;
  table[CENTRE * channels.pitch + channel] = centres[channel];
  table[SCALE * channels.pitch + channel] = scale;
  table[SHIFT * channels.pitch + channel] = settings.training ? fma(-statistics.residue, scale, shift) : shift;
  if (!settings.training || !running_mean) return;
  const real unbiased = statistics.variance * (channels.values / (channels.values - 1));
  const real kept = 1 - settings.momentum;
  running_mean[channel] = fma(settings.momentum, centres[channel] + statistics.residue, kept * running_mean[channel]);
  running_var[channel] = fma(settings.momentum, unbiased, kept * running_var[channel]);
}

// `gradients` is [2, C]: the weight's gradient, then the bias's. In inference, the input's gradient is
// grads * scale, so the table is built to be applied to the grads instead of the input.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
prepare_backward(const real* __restrict__ partial, ChannelSums channels, const real* __restrict__ centres,
                 const real* __restrict__ running_var, const real* __restrict__ weight, Settings settings,
                 real* __restrict__ table, real* __restrict__ gradients) {
  const int64 channel = thread_channel();
  if (channel >= channels.count) return;
  const Statistics statistics(partial, channels, running_var, settings);
  const real grad_bias = total_of(partial, channels, 2), products = total_of(partial, channels, 3);
  const real grad_weight =
      (settings.training ? fma(-statistics.residue, grad_bias, products) : products) * statistics.inverse_std;
  gradients[channel] = grad_weight, gradients[channels.count + channel] = grad_bias;
  const real scale = statistics.inverse_std * (weight ? weight[channel] : 1);
  const real slope = -scale * (statistics.inverse_std * grad_weight / channels.values);
  const real shift = fma(-statistics.residue, slope, -scale * grad_bias / channels.values);
  table[CENTRE * channels.pitch + channel] = settings.training ? centres[channel] : 0;
  table[SCALE * channels.pitch + channel] = settings.training ? slope : scale;
  table[SHIFT * channels.pitch + channel] = settings.training ? shift : 0;
  table[GRAD_SCALE * channels.pitch + channel] = scale;
}
