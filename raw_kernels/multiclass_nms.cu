// Multi-class NMS, from the lists of find_candidates.cu. The options are those of the two headers.
//
// A block owns an image. Until that is full or has no candidate left, it sorts the next batch of
// them and settles these a round at a time, a candidate to a thread.
#include "candidates.cuh"
#include "shapes.cuh"

constexpr int WORDS = THREADS / 32;
constexpr int FIRST_PURGE = 4;  // the batch before which the list is first purged

struct Job {
  int64 box_class_step;  // 0 where the classes share a box
  int64 score_image_step, score_box_step, score_class_step;
  int64 capacity;
  int classes, metric, limit, enough, top_k, per_class, by_label;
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

// Where an image's arrays are.
struct Image {
  const box_t* boxes;
  const score_t* scores;
  Candidate* list;
  box_t* out_boxes;
  score_t* out_scores;
  int64 *labels, *indices, *count;
  BoxLayout layout;
  Job job;

  INLINE const box_t* box_of(int index, int label) const {
    return boxes + index * layout.box_step + label * job.box_class_step;
  }
};

// The boxes that a block's threads are comparing their own with.
struct Rivals {
  Shape shapes[RIVALS];
  int labels[RIVALS];
};

// A thread's candidate.
struct Contender {
  Shape shape;
  int label, metric, by_label;
  real threshold;

  INLINE Contender(const Image& image, uint32 pair, real threshold)
      : shape(read_shape(image.box_of(pair / image.job.classes, pair % image.job.classes), image.layout)),
        label(pair % image.job.classes), metric(image.job.metric),
        by_label(image.job.by_label), threshold(threshold) {}

  INLINE bool is_beaten_by(const Rivals& held, int rival) const {
    return (!by_label || held.labels[rival] == label) && overlaps_above(held.shapes[rival], shape, metric, threshold);
  }

  // How many more its class may keep, or 0 if a kept box beats it. All the block's threads call this.
  INLINE int room_beside_kept(const Image& image, int kept, bool exists, Rivals& held) const {
    int room = exists ? image.job.per_class : 0;
#pragma unroll 1
    for (uint32 first = 0; first < uint32(kept); first += RIVALS) {
      const int count = at_most<int>(kept - first, RIVALS);
      if (int(threadIdx.x) < count) {
        const int rival = int(image.indices[first + threadIdx.x]), its_label = int(image.labels[first + threadIdx.x]);
        held.shapes[threadIdx.x] = read_shape(image.box_of(rival, its_label), image.layout);
        held.labels[threadIdx.x] = its_label;
      }
      __syncthreads();
#pragma unroll 1
      for (int rival = 0; room > 0 && rival < count; ++rival)
        room = is_beaten_by(held, rival) ? 0 : room - (held.labels[rival] == label);
      __syncthreads();
    }
    return room;
  }
};

// Leaves in the list only the candidates from `low` on that could still be kept, and counts them.
// Taking a batch reads the whole list, so without this an image that never fills would be quadratic.
INLINE int purge(const Image& image, int length, Candidate low, int kept, real threshold, Rivals& held) {
  __shared__ int survivors;
  if (threadIdx.x == 0) survivors = 0;
#pragma unroll 1
  for (uint32 first = 0; first < uint32(length); first += THREADS) {
    const uint32 place = first + threadIdx.x;
    const Candidate candidate = image.list[at_most<uint32>(place, length - 1)];
    __syncthreads();  // all have read before any writes, which is never past these places
    const bool exists = place < uint32(length) && !(candidate < low);
    if (Contender(image, uint32(candidate.pair), threshold).room_beside_kept(image, kept, exists, held) > 0)
      image.list[atomicAdd(&survivors, 1)] = candidate;
  }
  __syncthreads();
  return survivors;
}

// Settles `members` candidates, one to a thread, and returns how many are kept by then.
INLINE int run_round(const Image& image, const Candidate* candidates, int members, int kept, real threshold,
                     Rivals& held) {
  const Job& job = image.job;
  const int thread = threadIdx.x;
  const Contender own(image, uint32(candidates[at_most(thread, members - 1)].pair), threshold);
  const int room = own.room_beside_kept(image, kept, thread < members, held);

  // Only the candidates that are still open can matter to each other.
  uint32 rivals[WORDS] = {}, peers[WORDS] = {};
#pragma unroll 1
  for (int first = 0; first < members; first += RIVALS) {
    if (thread >= first && thread < first + RIVALS) {
      held.shapes[thread - first] = own.shape;
      held.labels[thread - first] = room > 0 ? own.label : -1;
    }
    __syncthreads();
    const int end = room > 0 ? at_most(thread, first + RIVALS) : 0;
#pragma unroll 1
    for (int word = first / 32; 32 * word < end; ++word) {
      uint32 beats = 0, shares = 0;
#pragma unroll 1
      for (int bit = 0, rival = 32 * word - first; bit < at_most(end - 32 * word, 32); ++bit, ++rival) {
        if (held.labels[rival] < 0) continue;
        beats |= uint32(own.is_beaten_by(held, rival)) << bit;
        shares |= uint32(held.labels[rival] == own.label) << bit;
      }
#pragma unroll
      for (int at = 0; at < WORDS; ++at)  // by constant indices, to stay in registers
        rivals[at] = at == word ? beats : rivals[at], peers[at] = at == word ? shares : peers[at];
    }
    __syncthreads();
  }

  int staying;
  const int place = settle(rivals, peers, room, staying);
  if (place >= 0 && place < job.limit - kept) {
    image.indices[kept + place] = uint32(candidates[thread].pair) / job.classes;
    image.labels[kept + place] = own.label;
  }
  __syncthreads();
  return kept + at_most(staying, job.limit - kept);
}

INLINE void write_results(const Image& image, int kept) {
  const Job& job = image.job;
  for (int64 slot = threadIdx.x; slot < job.limit; slot += THREADS) {
    const bool is_kept = slot < kept;
    const int index = is_kept ? int(image.indices[slot]) : 0, label = is_kept ? int(image.labels[slot]) : 0;
    const box_t* box = image.box_of(index, label);
#pragma unroll
    for (int column = 0; column < WIDTH; ++column)
      image.out_boxes[slot * WIDTH + column] = chosen(is_kept, box[column * image.layout.column_step], {});
    image.out_scores[slot] =
        chosen(is_kept, image.scores[index * job.score_box_step + label * job.score_class_step], {});
    if (!is_kept) image.labels[slot] = image.indices[slot] = -1;
  }
  if (threadIdx.x == 0) *image.count = kept;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
multiclass_nms(const box_t* boxes, BoxLayout layout, const score_t* scores, rank_key* lists, const int* lengths,
               Job job, real threshold, box_t* out_boxes, score_t* out_scores, int64* labels, int64* indices,
               int64* counts) {
  __shared__ Selector selector;
  __shared__ Rivals held;
  __shared__ Image image;  // as parameters, all this would be held in AMD's few scalar registers
  if (threadIdx.x == 0) {
    const int64 number = blockIdx.x, slot = number * job.limit;
    image = {boxes + number * layout.image_step, scores + number * job.score_image_step,
             reinterpret_cast<Candidate*>(lists) + number * job.capacity,
             out_boxes + slot * WIDTH, out_scores + slot, labels + slot, indices + slot, counts + number, layout, job};
  }
  __syncthreads();

  int length = lengths[blockIdx.x], left = length, allowed = job.top_k, kept = 0;
  const bool may_purge = allowed >= length;  // beaten candidates count towards a top_k
  Candidate low = {0, 0};
  for (int batches = 1; left > 0 && allowed > 0 && kept < job.enough; ++batches) {
    // Ever more rarely, so that it never costs much more than the batches have.
    if (may_purge && batches >= FIRST_PURGE && !(batches & (batches - 1)))
      left = length = purge(image, length, low, kept, threshold, held);
    const int count = at_most(take_batch(image.list, length, left, low, selector), allowed);
    left -= count, allowed -= count;
    for (int start = 0; start < count && kept < job.enough; start += THREADS)
      kept = run_round(image, selector.batch + start, at_most(count - start, THREADS), kept, threshold, held);
  }
  write_results(image, kept);
}
