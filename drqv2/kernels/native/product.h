// The processor's vectors, and the matrix product in which every kernel spends most of its time.
#pragma once

#define INLINE __attribute__((always_inline))
#ifdef __clang__
#define UNROLLED_FOR _Pragma("unroll") for
#else
#define UNROLLED_FOR _Pragma("GCC unroll 16") for
#endif
#define ROLLED_FOR _Pragma("GCC unroll 1") for
#define PAIRED_FOR _Pragma("GCC unroll 2") for
#define APART __attribute__((noinline))  // A hot loop then has the registers to itself.

namespace drqv2 {

// A product keeps the sums of kRows rows and kPair blocks of kBlock columns in registers.
constexpr int kBlock = 16;
#if defined(DRQV2_LANES)  // The tests build the other processors' shapes with this.
constexpr int kLanes = DRQV2_LANES, kRows = DRQV2_ROWS;
#elif defined(__AVX512F__)
constexpr int kLanes = 16, kRows = 12;
#elif defined(__AVX__)
constexpr int kLanes = 8, kRows = 6;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRows = 6;
#else
constexpr int kLanes = 4, kRows = 3;
#endif
constexpr int kPair = kLanes == kBlock ? 2 : 1;
// Rows whose distance is no constant each take a register for their address.
constexpr int kLooseRows = kRows < 8 ? kRows : 8;

typedef float Vector __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

INLINE inline Vector load(const float* from) { return *reinterpret_cast<const Vector*>(from); }
INLINE inline void store(float* to, Vector value) { *reinterpret_cast<Vector*>(to) = value; }
INLINE inline Vector relu(Vector x) { return x < 0 ? Vector{} : x; }  // NaN stays NaN.

// Below 0, exp(x) - 1 = 2^n (exp(r) - 1) + 2^n - 1, for a small r whose series is short.
INLINE inline Vector elu(Vector x) {
  typedef int Whole __attribute__((vector_size(4 * kLanes)));
  const Vector lowest = Vector{} - 20, low = x < 0 ? (x < lowest ? lowest : x) : Vector{};
  const Whole n = __builtin_convertvector(low * 1.44269504f - 0.5f, Whole);
  const Vector r = low - __builtin_convertvector(n, Vector) * 0.693147181f;
  const Vector power = (Vector)((n + 127) << 23);
  const Vector tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720));
  const Vector series = r + r * r * (0.5f + r * (1.f / 6 + r * tail));
  return x < 0 ? power * series + (power - 1) : x;
}

constexpr long least(long a, long b) { return a < b ? a : b; }
constexpr long most(long a, long b) { return a > b ? a : b; }
constexpr long divide_up(long a, long b) { return (a + b - 1) / b; }

template <int... N>
struct Numbers {};
template <int Count, int... N>
struct Counting : Counting<Count - 1, Count - 1, N...> {};
template <int... N>
struct Counting<0, N...> {
  typedef Numbers<N...> List;
};
template <int Count>
using UpTo = typename Counting<Count>::List;  // For a shuffle's lanes.

inline void clear(float* values, long count) { __builtin_memset(values, 0, 4 * count); }

// out = start + a @ b, for some blocks of kBlock columns. The depth may come in several runs, such
// as a kernel's three rows. Each sum is taken in one order, whatever the vectors' width.
struct Product {
  long rows, depth, runs;
  struct {
    const float* at;
    long row, step, run;
  } a;  // The distances along each axis.
  struct {
    const float* at;
    long step, run, block = kBlock;
  } b;
  struct {
    float* at;
    long row, block = kBlock;
  } out;
  struct {
    const float* at;
    long row;
  } start = {};  // None, a bias (row = 0), or `out` again. Its blocks lie as those of `out` do.
  bool rectify = false;
};

template <int Rows, int Blocks>
INLINE inline void multiply_block(const Product& p, long row) {
  constexpr int kEach = kBlock / kLanes, kParts = Blocks * kEach;
  const auto column = [](int k, long block) INLINE { return k / kEach * block + k % kEach * kLanes; };
  Vector sums[Rows][kParts] = {};
  if (p.start.at)
    UNROLLED_FOR (int r = 0; r < Rows; r++)
      UNROLLED_FOR (int k = 0; k < kParts; k++)
        sums[r][k] = load(p.start.at + (row + r) * p.start.row + column(k, p.out.block));
  ROLLED_FOR (long run = 0; run < p.runs; run++) {
    const float *a = p.a.at + run * p.a.run + row * p.a.row, *b = p.b.at + run * p.b.run;
    PAIRED_FOR (long step = 0; step < p.depth; step++, a += p.a.step, b += p.b.step) {
      Vector line[kParts];
      UNROLLED_FOR (int k = 0; k < kParts; k++) line[k] = load(b + column(k, p.b.block));
      UNROLLED_FOR (int r = 0; r < Rows; r++)
        UNROLLED_FOR (int k = 0; k < kParts; k++) sums[r][k] += a[r * p.a.row] * line[k];
    }
  }
  UNROLLED_FOR (int r = 0; r < Rows; r++)
    UNROLLED_FOR (int k = 0; k < kParts; k++)
      store(p.out.at + (row + r) * p.out.row + column(k, p.out.block),
            p.rectify ? relu(sums[r][k]) : sums[r][k]);
}

// Takes blocks of `Rows` from `row` on, for as long as smaller ones would need more of them.
// So 15 rows go as 5 + 5 + 5: a last block of 3 could not keep the multipliers busy.
template <int Rows, int Blocks, class Between>
INLINE inline void multiply_rows(const Product& p, long row, long blocks, Between between) {
  ROLLED_FOR (; p.rows - row > blocks * (Rows - 1); row += Rows, blocks--, between())
    multiply_block<Rows, Blocks>(p, row);
  if constexpr (Rows > 1)
    if (blocks) multiply_rows<Rows - 1, Blocks>(p, row, blocks, between);
}

// Inlined, so that distances which are constants cost no registers.
template <int Rows, int Blocks, class Between>
INLINE inline void multiply(const Product& p, Between between_blocks) {
  multiply_rows<Rows, Blocks>(p, 0, divide_up(p.rows, Rows), between_blocks);
}

template <int Rows, int Blocks>
INLINE inline void multiply(const Product& p) {
  multiply<Rows, Blocks>(p, [] {});
}

template <int N>
struct Count {
  static constexpr int value = N;
};

// Calls visit(Count<blocks>, first column) over `columns`, with as many blocks at a time as it may.
// The more there are, the more products each number that is loaded takes part in.
template <int Blocks, class Visit>
INLINE inline void by_blocks(long columns, Visit visit, long first = 0) {
  ROLLED_FOR (; first + (Blocks - 1) * kBlock < columns; first += Blocks * kBlock)
    visit(Count<Blocks>{}, first);
  if constexpr (Blocks > 1) by_blocks<Blocks / 2>(columns, visit, first);
}

}  // namespace drqv2
