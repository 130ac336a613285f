// The tensor cores' input formats: how to fill a register with random elements, and read one back.
// `Bits` is a register and `Sum` the accumulator. A sum may be off by TOLERANCE times the sum of
// its terms' magnitudes, plus DRIFT times itself.
#include "common.cuh"

struct FloatSums {
  typedef u32 Bits;
  typedef float Sum;
  static constexpr float TOLERANCE = 0x1p-12f, DRIFT = 0;
  __device__ static Sum sum(Bits bits) { return __uint_as_float(bits); }
};

struct tf32 : FloatSums {
  static constexpr int ELEMENTS = 1;
  __device__ static Bits random(u32 seed, u32 i) {
    return __float_as_uint(random_real(seed, i)) & 0xffffe000u;
  }
  __device__ static Sum element(Bits bits, int) { return __uint_as_float(bits); }
};

struct f16 : FloatSums {
  static constexpr int ELEMENTS = 2;
  __device__ static Bits random(u32 seed, u32 i) {
    return half_pair(random_real(seed, 2 * i), random_real(seed, 2 * i + 1));
  }
  __device__ static Sum element(Bits bits, int e) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)(bits >> 16 * e)));
    return value;
  }
};

struct bf16 : FloatSums {
  static constexpr int ELEMENTS = 2;
  __device__ static Bits random(u32 seed, u32 i) {
    return __float_as_uint(random_real(seed, 2 * i)) >> 16 |
           __float_as_uint(random_real(seed, 2 * i + 1)) & 0xffff0000u;
  }
  __device__ static Sum element(Bits bits, int e) { return __uint_as_float(bits >> 16 * e << 16); }
};

struct e4m3 : FloatSums {
  static constexpr int ELEMENTS = 4;
  // Ada and Hopper cut each FP8 product to 13 bits below the sum so far, so the error grows with
  // the sum. Ada's worst is under half of what this allows: see tests/measure/test_fp8_check.py.
  static constexpr float TOLERANCE = 0x1p-5f, DRIFT = 0x1p-4f;
  // Scaled by the difference of the exponent biases, a float has the byte in its own fields.
  // The cvt instruction is avoided: with it, CUDA 12.9 builds a check that fails right results.
  __device__ static Bits random(u32 seed, u32 i) {
    Bits bits = 0;
    for (int e = 0; e < ELEMENTS; ++e) {
      const u32 real = __float_as_uint(random_real(seed, 4 * i + e) * 0x1p-120f);
      bits |= (real >> 24 & 0x80 | real >> 20 & 0x7f) << 8 * e;
    }
    return bits;
  }
  __device__ static Sum element(Bits bits, int e) {
    const u32 byte = bits >> 8 * e;
    return __uint_as_float((byte & 0x80) << 24 | (byte & 0x7f) << 20) * 0x1p120f;
  }
};

struct s8 {
  typedef u32 Bits;
  typedef int Sum;
  static constexpr int ELEMENTS = 4, TOLERANCE = 0, DRIFT = 0;
  __device__ static Bits random(u32 seed, u32 i) { return random_word(seed, i); }
  __device__ static Sum element(Bits bits, int e) { return (signed char)(bits >> 8 * e); }
  __device__ static Sum sum(Bits bits) { return bits; }
};

struct f64 {
  typedef u64 Bits;
  typedef double Sum;
  static constexpr int ELEMENTS = 1;
  static constexpr double TOLERANCE = 0x1p-40, DRIFT = 0;
  __device__ static Bits random(u32 seed, u32 i) {
    return __double_as_longlong(random_real(seed, i) * 0.9876543210987654);
  }
  __device__ static Sum element(Bits bits, int) { return __longlong_as_double(bits); }
  __device__ static Sum sum(Bits bits) { return __longlong_as_double(bits); }
};

typedef FORMAT Format;
typedef Format::Bits Bits;
typedef Format::Sum Sum;

PREPARE {
  FOR_EACH(i, OPERANDS) ((Bits*)job.in)[i] = Format::random(job.seed, i);
}

// The timed kernel loads its operands: the compiler would recompute made-up ones inside the loop.
__device__ inline Bits loaded(const Job& job, u32 i) {
  return ((const volatile Bits*)job.in)[i % OPERANDS];
}

// One element of a matmul, worked out on the CUDA cores.
struct Dot {
  Sum value = 0, magnitude = 0;

  __device__ void add(const Job& job, u32 a_operand, u32 b_operand) {
    const Bits a = Format::random(job.seed, a_operand % OPERANDS);
    const Bits b = Format::random(job.seed, b_operand % OPERANDS);
    for (int e = 0; e < Format::ELEMENTS; ++e) {
      const Sum product = Format::element(a, e) * Format::element(b, e);
      value += product, magnitude += abs(product);
    }
  }

  __device__ bool matches(Bits got, int repeats) const {
    const Sum allowed = Format::TOLERANCE * magnitude + Format::DRIFT * abs(value);
    return abs(Format::sum(got) - value * repeats) <= allowed * repeats;
  }
};

// An iteration computes a thread's SUMS accumulators afresh. The thread keeps the last
// iteration's, and the total of all iterations' bits, which must be the same each time.
template <int SUMS>
struct Output {
  Bits sums[SUMS], total;

  // `dot(i)` is one round's share of accumulator i.
  template <typename Expected>
  __device__ bool is_right(u32 iterations, Expected dot) const {
    Bits once = 0;
    bool right = true;
    ROLLED for (int i = 0; i < SUMS; ++i) {
      once += sums[i];
      right &= dot(i).matches(sums[i], ROUNDS);
    }
    return right && total == once * iterations;
  }
};
