// Multiply-add rate of the CUDA cores, and warp issue rate. Each thread iterates x * x - 1.9
// on CHAINS random values. That map is bounded and chaotic, so the data stays random and a wrong
// step shows in the result. It also reads one register, which FP16 needs to reach its full rate.
// An iteration is UNROLL instructions.
#include "common.cuh"

#if BITS == 64
typedef double Real;
__device__ inline Real start(u32 seed, u32 i) { return random_real(seed, i); }
__device__ inline Real next(Real x) { return fma(x, x, -1.900390625); }
__device__ inline u32 digest(Real x) { return __double2hiint(x) ^ __double2loint(x); }
#elif BITS == 32
typedef float Real;
__device__ inline Real start(u32 seed, u32 i) { return random_real(seed, i); }
__device__ inline Real next(Real x) { return fmaf(x, x, -1.900390625f); }
__device__ inline u32 digest(Real x) { return __float_as_uint(x); }
#else
typedef u32 Real;  // Two halves.
__device__ inline Real start(u32 seed, u32 i) {
  return half_pair(random_real(seed, i), random_real(~seed, i));
}
__device__ inline Real next(Real x) {
  asm volatile("fma.rn.f16x2 %0, %0, %0, %1;" : "+r"(x) : "r"(0xbf9abf9au));
  return x;
}
__device__ inline u32 digest(Real x) { return x; }
#endif

// Before Ampere, and on the A100, FP32 takes only every other issue slot: integer shifts, which
// have a pipe of their own, fill the rest.
constexpr int STEPS = UNROLL / CHAINS / (WITH_INTEGERS ? 2 : 1);

struct Chains {
  Real x[CHAINS];
  u32 n[CHAINS];

  __device__ Chains(u32 seed) {
    UNROLLED for (int c = 0; c < CHAINS; ++c)
      x[c] = start(seed, THREAD * CHAINS + c), n[c] = random_word(~seed, THREAD * CHAINS + c);
  }

  __device__ void step() {
    UNROLLED for (int c = 0; c < CHAINS; ++c) {
      x[c] = next(x[c]);
      if (WITH_INTEGERS) n[c] = __funnelshift_l(n[c ^ CHAINS / 2], n[c], 7 + c);
    }
  }

  __device__ u32 result() const {
    u32 sum = 0;
    UNROLLED for (int c = 0; c < CHAINS; ++c) sum += digest(x[c]) + (WITH_INTEGERS ? n[c] : 0);
    return sum;
  }
};

TIMED {
  Chains chains(job.seed);
  stamp(job, FIRST);
  ROLLED for (u32 i = 0; i < job.iterations; ++i) {
    UNROLLED for (int j = 0; j < STEPS; ++j) chains.step();
  }
  stamp(job, LAST);
  ((u32*)job.out)[THREAD] = chains.result();
}

CHECK {
  Chains chains(job.seed);
  ROLLED for (u32 i = 0; i < job.iterations * STEPS; ++i) chains.step();
  Tally(job).expect(((const u32*)job.out)[THREAD] == chains.result());
}
