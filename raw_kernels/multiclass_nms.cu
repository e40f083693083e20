// Multi-class NMS, from the lists of find_candidates.cu. The options are those of the two headers.
//
// A block owns an image. Until that is full or has no candidate left, it sorts the next batch of
// them and settles these a round at a time, a candidate to a thread.
#include "candidates.cuh"
#include "shapes.cuh"

constexpr int WORDS = THREADS / 32;

struct Job {
  int64 box_class_step;  // 0 where the classes share a box
  int64 score_image_step, score_box_step, score_class_step;
  int64 capacity;
  int classes, metric, limit, top_k, per_class, by_label;
};

// Rotated float64 boxes would take the block past 48 KB of shared memory.
constexpr int RIVALS = sizeof(Shape) > 64 ? THREADS / 2 : THREADS;

// Settles a round by votes, as nms.cu does, and returns the thread's place among those that stay,
// or -1. Bit r of `rivals` says that thread r suppresses this one, and of `peers` that it shares
// this one's class, which has `room` for so many more.
INLINE int settle(const uint32 (&rivals)[WORDS], const uint32 (&peers)[WORDS], int room, int& staying_count) {
  __shared__ uint32 staying[WORDS];
  const int thread = threadIdx.x;
  bool stays = room > 0, has_changed;
  do {
    const uint32 votes = vote_of_32(stays);
    if (thread % 32 == 0) staying[thread / 32] = votes;
    __syncthreads();
    uint32 beaten = 0;
    int ahead = 0;
#pragma unroll
    for (int word = 0; word < WORDS; ++word) {
      beaten |= rivals[word] & staying[word];
      ahead += __popc(peers[word] & staying[word]);
    }
    has_changed = stays != (!beaten && ahead < room);
    stays ^= has_changed;
  } while (__syncthreads_or(has_changed));

  int place = __popc(staying[thread / 32] & ((1u << thread % 32) - 1));
  staying_count = 0;
#pragma unroll 1
  for (int word = 0; word < WORDS; ++word) {
    if (word == thread / 32) place += staying_count;
    staying_count += __popc(staying[word]);
  }
  return stays ? place : -1;
}

// Where an image's arrays are. Until the end, `indices` holds the kept pairs.
struct Image {
  const box_t* boxes;
  const score_t* scores;
  const Candidate* list;
  box_t* out_boxes;
  score_t* out_scores;
  int64 *labels, *indices, *count;
  BoxLayout layout;
  Job job;

  INLINE const box_t* box_of(uint32 pair) const {
    return boxes + pair / job.classes * layout.box_step + pair % job.classes * job.box_class_step;
  }
};

// Settles `members` candidates, one to a thread, and returns how many are kept by then.
INLINE int run_round(const Image& image, const Candidate* candidates, int members, int kept, real threshold) {
  __shared__ Shape rival_shapes[RIVALS];
  __shared__ int rival_labels[RIVALS];
  const Job& job = image.job;
  const int thread = threadIdx.x;
  const uint32 pair = uint32(candidates[at_most(thread, members - 1)].pair);
  const int label = pair % job.classes, metric = job.metric, by_label = job.by_label;
  const Shape shape = read_shape(image.box_of(pair), image.layout);
  const auto is_beaten_by = [&](int rival) {
    return (!by_label || rival_labels[rival] == label) && overlaps_above(rival_shapes[rival], shape, metric, threshold);
  };

  int room = thread < members ? job.per_class : 0;  // in its class; 0 once it is beaten
  for (uint32 first = 0; first < uint32(kept); first += RIVALS) {
    const int held = at_most<int>(kept - first, RIVALS);
    if (thread < held) {
      const uint32 rival = uint32(image.indices[first + thread]);
      rival_shapes[thread] = read_shape(image.box_of(rival), image.layout);
      rival_labels[thread] = rival % job.classes;
    }
    __syncthreads();
#pragma unroll 1
    for (int rival = 0; room > 0 && rival < held; ++rival)
      room = is_beaten_by(rival) ? 0 : room - (rival_labels[rival] == label);
    __syncthreads();
  }

  // Only the candidates that are still open can matter to each other.
  uint32 rivals[WORDS] = {}, peers[WORDS] = {};
#pragma unroll 1
  for (int first = 0; first < members; first += RIVALS) {
    if (thread >= first && thread < first + RIVALS) {
      rival_shapes[thread - first] = shape;
      rival_labels[thread - first] = room > 0 ? label : -1;
    }
    __syncthreads();
    const int end = room > 0 ? at_most(thread, first + RIVALS) : 0;
#pragma unroll 1
    for (int word = first / 32; 32 * word < end; ++word) {
      uint32 beats = 0, shares = 0;
#pragma unroll 1
      for (int bit = 0, rival = 32 * word - first; bit < at_most(end - 32 * word, 32); ++bit, ++rival) {
        if (rival_labels[rival] < 0) continue;
        beats |= uint32(is_beaten_by(rival)) << bit;
        shares |= uint32(rival_labels[rival] == label) << bit;
      }
#pragma unroll
      for (int own = 0; own < WORDS; ++own)  // by constant indices, to stay in registers
        rivals[own] = own == word ? beats : rivals[own], peers[own] = own == word ? shares : peers[own];
    }
    __syncthreads();
  }

  int staying;
  const int place = settle(rivals, peers, room, staying);
  if (place >= 0 && place < job.limit - kept) image.indices[kept + place] = pair;
  __syncthreads();
  return kept + at_most(staying, job.limit - kept);
}

INLINE void write_results(const Image& image, int kept) {
  const Job& job = image.job;
  for (int64 slot = threadIdx.x; slot < job.limit; slot += THREADS) {
    const bool is_kept = slot < kept;
    const uint32 pair = is_kept ? uint32(image.indices[slot]) : 0;
    const int index = pair / job.classes, label = pair % job.classes;
    const box_t* box = image.box_of(pair);
#pragma unroll
    for (int column = 0; column < WIDTH; ++column)
      image.out_boxes[slot * WIDTH + column] = chosen(is_kept, box[column * image.layout.column_step], {});
    image.out_scores[slot] =
        chosen(is_kept, image.scores[index * job.score_box_step + label * job.score_class_step], {});
    image.labels[slot] = is_kept ? label : -1;
    image.indices[slot] = is_kept ? index : -1;
  }
  if (threadIdx.x == 0) *image.count = kept;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
multiclass_nms(const box_t* boxes, BoxLayout layout, const score_t* scores, const rank_key* lists, const int* lengths,
               Job job, real threshold, box_t* out_boxes, score_t* out_scores, int64* labels, int64* indices,
               int64* counts) {
  __shared__ Selector selector;
  __shared__ Image image;  // as parameters, all this would be held in AMD's few scalar registers
  if (threadIdx.x == 0) {
    const int64 number = blockIdx.x, slot = number * job.limit;
    image = {boxes + number * layout.image_step, scores + number * job.score_image_step,
             reinterpret_cast<const Candidate*>(lists) + number * job.capacity,
             out_boxes + slot * WIDTH, out_scores + slot, labels + slot, indices + slot, counts + number, layout, job};
  }
  __syncthreads();

  const int length = lengths[blockIdx.x], wanted = at_most(length, job.top_k);
  Candidate low = {0, 0};
  int kept = 0;
  for (int visited = 0; visited < wanted && kept < job.limit;) {
    const int count = at_most(take_batch(image.list, length, length - visited, low, selector), wanted - visited);
    visited += count;
    for (int start = 0; start < count && kept < job.limit; start += THREADS)
      kept = run_round(image, selector.batch + start, at_most(count - start, THREADS), kept, threshold);
  }
  write_results(image, kept);
}
