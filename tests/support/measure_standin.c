/* The stand-in driver's memory, launches and events. No kernel runs: a launch moves a clock on by
   the time that the table gives, and stamps the SMs. See measure_standin.py. */
#define _GNU_SOURCE
#include "standin.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef struct {
  u64 in, out, *stamps;
  unsigned *tally, count, outputs, iterations, seed, zero;
} Job;
enum { OUT_OF_MEMORY = 2, NOT_SUPPORTED = 801, SMALL = 1 << 20, MOST = 4096 };

static long context;
static double now_ns = 1e9;
static struct { char *start; u64 size; long context; } blocks[MOST];
static u64 held[65];
/* As with the real driver, a kernel's fault spoils the context for good. */
static int sticky;
/* Launches since the stream was last waited for. */
static int queued;

#define FAULT(...) \
  do { const char *t; int code = standin_text(0, &t, __VA_ARGS__); if (code) return code; } while (0)

static double setting(const char *name, const char *key) {
  const char *text = "0";
  standin_text(0, &text, "cuda.measure.%s.%s", name, key);
  return atof(text);
}

static void note(const char *what, double amount) {
  FILE *log = fopen(getenv("GPUFACTS_STANDIN_LOG"), "a");
  fprintf(log, "%d %ld %s %.0f\n", getpid(), context - 1, what, amount);
  fclose(log);
}

int cuDevicePrimaryCtxRetain(long *out, int device) {
  FAULT("measure.context.%d", device);
  *out = device + 1;
  return 0;
}
/* NVRTC asks for the driver's compilation cache. */
int cuGetExportTable() { return NOT_SUPPORTED; }
int cuCtxSetCurrent(long current) { context = current; return 0; }
int cuCtxEnablePeerAccess() { return 0; }
int cuCtxDisablePeerAccess() { return 0; }
int cuStreamCreate(long *out) { *out = 3; return 0; }
int cuStreamSynchronize() { if (queued) note("queued", queued = 0); return sticky; }
int cuStreamWaitEvent() { return 0; }

int cuMemGetInfo_v2(u64 *spare, u64 *total) {
  *total = setting("gpu", "free_bytes");
  *spare = *total - held[context];
  return 0;
}

static int allocate(char **out, u64 size, long owner) {
  int at = 0;
  while (blocks[at].start) at++;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  *out = blocks[at].start = mmap(0, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  blocks[at].size = size, blocks[at].context = owner, held[owner] += size;
  return 0;
}

int cuMemAlloc_v2(char **out, u64 size) {
  FAULT("measure.allocate");
  double usable = setting("gpu", "free_bytes") * (1 - setting("gpu", "fragmented"));
  if (held[context] + size > usable) return OUT_OF_MEMORY;
  note("held", held[context] + size);
  return allocate(out, size, context);
}
int cuMemHostAlloc(char **out, u64 size) { return allocate(out, size, 0); }

int cuMemFree_v2(char *start) {
  int at = 0;
  while (blocks[at].start != start) at++;
  munmap(start, blocks[at].size);
  blocks[at].start = 0, held[blocks[at].context] -= blocks[at].size;
  note("held", held[context]);
  return 0;
}
int cuMemFreeHost(char *start) { return cuMemFree_v2(start); }

int cuMemsetD8Async(char *start, unsigned char value, u64 size) {
  if (size <= SMALL) memset(start, value, size);
  return 0;
}
int cuMemcpyDtoH_v2(char *target, char *source, u64 size) { memcpy(target, source, size); return 0; }

static long owner_of(char *start) {
  for (int at = 0; at < MOST; at++)
    if (blocks[at].start == start) return blocks[at].context;
  abort();
}

int cuMemcpyAsync(char *target, char *source, u64 size) {
  int is_peer = owner_of(target) && owner_of(source);
  /* A copy that comes back overlaps the one just sent out. */
  static long first_sender;
  static double first_ended;
  if (is_peer && first_ended == now_ns && first_sender != context) return 0;
  now_ns += size / setting("gpu", is_peer ? "peer_gbs" : "host_gbs");
  first_sender = context, first_ended = now_ns;
  return 0;
}

int cuModuleLoadData(long *out, const char *image) { *out = 1; return memcmp(image, "\177ELF", 4) ? 200 : 0; }
int cuModuleUnload() { return 0; }
int cuModuleGetFunction(char **out, long module, const char *name) { *out = strdup(name); return 0; }
int cuFuncSetAttribute() { return 0; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *out) { *out = 1; return 0; }

/* The memory test's kernels really run, compiled for the host: see memtest_on_host.cpp. */
static int run_memtest(const char *name, unsigned blocks, void *chunk) {
  void *library = dlopen(getenv("GPUFACTS_STANDIN_MEMTEST"), RTLD_NOW);
  int (*run)(int is_check, unsigned blocks, void *chunk) = dlsym(library, "run");
  return sticky = run(!!strstr(name, "_check"), blocks, chunk);
}

int cuLaunchKernel(const char *name, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned ty,
                   unsigned tz, unsigned shared, long stream, Job **arguments) {
  const Job *job = arguments[0];
  const char *unused;
  if (!sticky) sticky = standin_text(0, &unused, "measure.%s", name);
  if (!sticky && !strncmp(name, "memtest", 7)) return run_memtest(name, x, arguments[0]);
  if (sticky || strstr(name, "_prepare")) return 0;
  if (strstr(name, "_check")) {
    static int checks;
    job->tally[0] = job->outputs - setting(name, "unchecked");
    job->tally[1] = ++checks > setting(name, "after") ? setting(name, "wrong") : 0;
    return 0;
  }
  double ns = job->iterations * (setting(name, "ns") + job->count * setting(name, "ns_per_vector") +
                                 (double)x * threads * setting(name, "ns_per_thread"));
  double ghz = setting("gpu", "clock_mhz") / 1000;
  u64 stamp[] = {now_ns * ghz, now_ns, (now_ns + ns) * ghz, now_ns + ns};
  memcpy(job->stamps, stamp, sizeof stamp);
  now_ns += ns;
  note("launch_ns", ns);
  note("queued", ++queued);
  /* So that a sustained load, which goes by the wall clock, does not spin. */
  if (ns > 2e7) usleep(2e4);
  return 0;
}

int cuEventCreate(double **out) { *out = malloc(sizeof **out); return 0; }
int cuEventDestroy_v2(double *event) { free(event); return 0; }
int cuEventRecord(double *event) { *event = now_ns; now_ns += 1e-3; return 0; }
int cuEventElapsedTime(float *ms, double *start, double *end) { *ms = (*end - *start) / 1e6; return 0; }
