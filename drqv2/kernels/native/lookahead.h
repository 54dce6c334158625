// Fetches what will be needed soon into the cache, a little at a time between the products.
// Otherwise the multipliers would stand still while each large array came in from memory.
#pragma once
#include "product.h"

namespace drqv2 {

class Lookahead {
 public:
  // Queues `rows` runs of `bytes` bytes, which start `distance` bytes apart.
  void add(const void* at, long bytes, long rows = 1, long distance = 0) {
    if (bytes <= 0 || rows <= 0 || count_ == kMost) return;
    queue_[count_++] = {static_cast<const char*>(at), bytes, rows, distance};
    lines_ += rows * divide_up(bytes, kLine);
  }

  void spread_over(long steps) { lines_per_step_ = divide_up(lines_, most(steps, 1)); }

  INLINE void step() {
    for (long left = lines_per_step_; left > 0 && next_ < count_;) {
      Region& region = queue_[next_];
      const long end = least(region.bytes, done_ + left * kLine);
      ROLLED_FOR (; done_ < end; done_ += kLine, left--)
        __builtin_prefetch(region.at + done_, 0, 2);
      if (done_ < region.bytes) return;
      done_ = 0;
      if (--region.rows)
        region.at += region.distance;
      else
        next_++;
    }
  }

 private:
  static constexpr long kLine = 64, kMost = 12;
  struct Region {
    const char* at;
    long bytes, rows, distance;
  } queue_[kMost];
  long count_ = 0, next_ = 0, done_ = 0, lines_ = 0, lines_per_step_ = 0;
};

}  // namespace drqv2
