// The focal loss and its gradient. The twin of cpu/focal_loss.py.
//
// For a logit x and a target t, with p = sigmoid(x) and the miss m = 1 - p_t = p (1 - t) + (1 - p) t:
//
//   loss     = alpha_t m^gamma entropy
//   entropy  = log(1 + exp(-|x|)) + |x| (x >= 0 ? 1 - t : t)
//   gradient = alpha_t m^gamma (p (1 - t) - (1 - p) t + gamma entropy (1 - 2 t) p (1 - p) / m)
//
// Both p and 1 - p come from exp(-|x|), so neither is found by a subtraction. The gradient has m^gamma / m in the place
// of m^(gamma - 1), which is infinite at m = 0 for a gamma below 1. The ratio p (1 - p) / m is at most 1.
//
// Options:
//   REAL   the compute type
//   INDEX  int or int64: wide enough for every offset, in elements
#include "common/fast_division.cuh"
#include "common/storage.cuh"
#include "losses/sums.cuh"

using real = REAL;
using index_t = INDEX;

constexpr int AT_ONCE = 4;  // how many elements a thread has in flight

struct Focal {
  real positive_weight, negative_weight, gamma, sign_of_negative, scale;
};

// The [images, rows, columns] shape that all the arrays share.
struct Elements {
  index_t total, rows, columns;
  uint32 by_rows[2], by_columns[2];  // for `fast_divide`
};

struct Steps {
  index_t image_step, row_step, column_step;  // in elements
  int storage;
};

// A thread's elements of one tile. They are THREADS apart, in row-major order.
struct Positions {
  index_t first, image[AT_ONCE], row[AT_ONCE], column[AT_ONCE];

  INLINE Positions(index_t tile, const Elements& shape) : first(tile * (THREADS * AT_ONCE) + index_t(threadIdx.x)) {
#pragma unroll
    for (int at = 0; at < AT_ONCE; ++at) {
      // Past the end, read the last element again.
      column[at] = at_most<index_t>(number(at), shape.total - 1), image[at] = row[at] = 0;
      if (shape.columns == shape.total) continue;
      const index_t line = fast_divide(column[at], shape.columns, shape.by_columns);
      image[at] = fast_divide(line, shape.rows, shape.by_rows);
      row[at] = line - image[at] * shape.rows, column[at] -= line * shape.columns;
    }
  }

  INLINE index_t number(int at) const { return first + at * THREADS; }

  INLINE void read(const void* __restrict__ array, const Steps& steps, real (&values)[AT_ONCE]) const {
    const auto read_from = [&](const auto* elements) {
#pragma unroll
      for (int at = 0; at < AT_ONCE; ++at) {
        const index_t line = image[at] * steps.image_step + row[at] * steps.row_step;
        values[at] = widen(elements[line + column[at] * steps.column_step]);
      }
    };
    if (sizeof(real) == 4 && steps.storage == AS_UINT8) read_from(static_cast<const uint8*>(array));
    else with_storage<real>(array, steps.storage, read_from);
  }
};

INLINE index_t tiles_in(const Elements& shape) { return (shape.total - 1) / (THREADS * AT_ONCE) + 1; }

struct Terms {
  real false_positive, false_negative;  // p (1 - t) and (1 - p) t
  real spread;                          // p (1 - p)
  real entropy, weight;                 // the weight is alpha_t m^gamma

  INLINE Terms(real logit, real target, const Focal& focal) {
    const real size = fabs(logit), odds = exp(-size), larger = 1 / (1 + odds), smaller = odds * larger;
    const bool is_positive = logit >= 0;
    const real rest = 1 - target, opposed = is_positive ? rest : target;
    false_positive = (is_positive ? larger : smaller) * rest;
    false_negative = (is_positive ? smaller : larger) * target;
    spread = larger * smaller;
    entropy = log1p(odds) + (opposed == 0 ? 0 : size * opposed);
    const real miss = false_positive + false_negative;
    weight = fma(target, focal.positive_weight, rest * focal.negative_weight);
    if (focal.gamma == 2) weight *= miss * miss;
    else if (focal.gamma != 0) weight *= exp(log(fabs(miss)) * focal.gamma) * (miss < 0 ? focal.sign_of_negative : 1);
  }
};

// A block owns every gridDim.x-th tile. It writes their losses, or else their sum to out[blockIdx.x].
extern "C" __global__ void __launch_bounds__(THREADS)
focal_loss(const void* __restrict__ inputs, Steps input_steps, const void* __restrict__ targets, Steps target_steps,
           Elements shape, Focal focal, real* __restrict__ out, int is_summed) {
  real sum = 0;
#pragma unroll 1
  for (index_t tile = blockIdx.x; tile < tiles_in(shape); tile += gridDim.x) {
    const Positions positions(tile, shape);
    real logits[AT_ONCE], labels[AT_ONCE];
    positions.read(inputs, input_steps, logits), positions.read(targets, target_steps, labels);
#pragma unroll
    for (int at = 0; at < AT_ONCE; ++at) {
      const Terms terms(logits[at], labels[at], focal);
      const real loss = terms.weight * terms.entropy;
      const bool exists = positions.number(at) < shape.total;
      sum = fma(exists ? loss : 0, focal.scale, sum);
      if (exists && !is_summed) out[positions.number(at)] = loss;
    }
  }
  if (is_summed) store_block_sum(sum, out + blockIdx.x);
}

// A block owns every gridDim.x-th tile.
extern "C" __global__ void __launch_bounds__(THREADS)
focal_loss_backward(const void* __restrict__ grads, Steps grad_steps, const void* __restrict__ inputs,
                    Steps input_steps, const void* __restrict__ targets, Steps target_steps, Elements shape,
                    Focal focal, void* __restrict__ out, int out_storage) {
#pragma unroll 1
  for (index_t tile = blockIdx.x; tile < tiles_in(shape); tile += gridDim.x) {
    const Positions positions(tile, shape);
    real weights[AT_ONCE], logits[AT_ONCE], labels[AT_ONCE], gradients[AT_ONCE];
    positions.read(grads, grad_steps, weights);
    positions.read(inputs, input_steps, logits), positions.read(targets, target_steps, labels);
#pragma unroll
    for (int at = 0; at < AT_ONCE; ++at) {
      const Terms terms(logits[at], labels[at], focal);
      const real miss = terms.false_positive + terms.false_negative;
      const real pull = terms.spread / miss * (1 - 2 * labels[at]) * terms.entropy * focal.gamma;
      const real slope = terms.false_positive - terms.false_negative + (terms.spread == 0 ? 0 : pull);
      gradients[at] = terms.weight * slope * (weights[at] * focal.scale);
    }
    with_float_type(out_storage, [&](auto stored) {
      using T = decltype(stored);
      if constexpr (sizeof(widened<T>) == sizeof(real))
#pragma unroll
        for (int at = 0; at < AT_ONCE; ++at)
          if (positions.number(at) < shape.total) static_cast<T*>(out)[positions.number(at)] = narrow<T>(gradients[at]);
    });
  }
}
