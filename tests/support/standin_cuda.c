/* A stand-in libcuda.so.1. Its functions are weak, so extra C may replace any of them. */
#define _GNU_SOURCE
#include "standin.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define API __attribute__((weak)) int
enum { INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, MOST = 64 };

static int visible[MOST], visible_count;
static pid_t initialised_by;

static const char *text_of(int entry, const char *key) {
  const char *text = "";
  standin_text(0, &text, "cuda.devices.%d.%s", entry, key);
  return text;
}

static int by_address(const void *a, const void *b) {
  return strcmp(text_of(*(int *)a, "pci_address"), text_of(*(int *)b, "pci_address"));
}

/* The entry that a word of CUDA_VISIBLE_DEVICES names: an index, or the start of one UUID. */
static int named(const char *word, const int *order, int count) {
  char *end, digits[64] = "";
  long index = strtol(word, &end, 10);
  if (end != word) return index >= 0 && index < count ? order[index] : -1;
  if (strncmp(word, "GPU-", 4) && strncmp(word, "MIG-", 4)) return -1;
  int length = 0, found = -1;
  for (word += 4; *word && length < 63; word++)
    if (*word != '-') digits[length++] = *word;
  for (int entry = 0; entry < count; entry++)
    if (!strncmp(text_of(entry, "uuid"), digits, length)) found = found == -1 ? entry : -2;
  return found;
}

static void choose_visible(const char *chosen) {
  long long count;
  int order[MOST];
  standin_number(0, &count, "cuda.count");
  for (int entry = 0; entry < count; entry++) order[entry] = entry;
  const char *rule = getenv("CUDA_DEVICE_ORDER");
  if (rule && !strcmp(rule, "PCI_BUS_ID")) qsort(order, count, sizeof *order, by_address);
  visible_count = 0;
  if (!chosen) memcpy(visible, order, (visible_count = count) * sizeof *order);
  for (char *rest = chosen ? strdup(chosen) : NULL; rest && visible_count < MOST;) {
    int entry = named(strsep(&rest, ","), order, count);
    if (entry < 0) break;
    visible[visible_count++] = entry;
  }
  /* A process gets one MIG slice, and then no whole GPU. */
  for (int place = 0; place < visible_count; place++)
    if (strstr(text_of(visible[place], "name"), " MIG ")) {
      visible[0] = visible[place];
      visible_count = 1;
    }
}

int standin_device(int device) {
  return initialised_by == getpid() && device >= 0 && device < visible_count ? visible[device] : -1;
}

API cuInit(unsigned flags) {
  /* As with the real driver, a fork of an initialised process cannot use CUDA. */
  if (initialised_by) return initialised_by == getpid() ? 0 : NOT_INITIALIZED;
  const char *unused;
  int code = standin_text(0, &unused, "cuda.init");
  if (code) return code;
  /* A client of the MPS daemon in "cuda.mps.pipes" may have to wait, and gets the daemon's GPUs. */
  const char *chosen = getenv("CUDA_VISIBLE_DEVICES"), *pipes = getenv("CUDA_MPS_PIPE_DIRECTORY"), *daemon;
  if (!standin_text(1, &daemon, "cuda.mps.pipes") && !strcmp(daemon, pipes ? pipes : "/tmp/nvidia-mps"))
    if ((code = standin_text(0, &chosen, "cuda.mps.visible"))) return code;
  choose_visible(chosen);
  if (!visible_count) return NO_DEVICE;
  initialised_by = getpid();
  return 0;
}

#define ANSWER(out, absent, ...)                             \
  long long number;                                          \
  int code = standin_number(absent, &number, __VA_ARGS__);   \
  if (!code) *out = number;                                  \
  return code
#define ENTRY(entry, device)           \
  int entry = standin_device(device);  \
  if (entry < 0) return initialised_by == getpid() ? INVALID_DEVICE : NOT_INITIALIZED

API cuDriverGetVersion(int *version) { ANSWER(version, INVALID_VALUE, "cuda.version"); }

API cuDeviceGetCount(int *count) {
  *count = visible_count;
  return initialised_by == getpid() ? 0 : NOT_INITIALIZED;
}

API cuDeviceGet(int *device, int ordinal) {
  ENTRY(entry, ordinal);
  const char *unused;
  *device = ordinal;
  return standin_text(0, &unused, "cuda.devices.%d.handle", entry);
}

static int copy_text(char *buffer, int size, int device, const char *key) {
  ENTRY(entry, device);
  const char *text;
  int code = standin_text(INVALID_VALUE, &text, "cuda.devices.%d.%s", entry, key);
  if (!code) strncpy(buffer, text, size);
  return code;
}

API cuDeviceGetName(char *name, int size, int device) { return copy_text(name, size, device, "name"); }

API cuDeviceGetPCIBusId(char *address, int size, int device) {
  return copy_text(address, size, device, "pci_address");
}

API cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
  char digits[33];
  int code = copy_text(digits, sizeof digits, device, "uuid");
  for (int byte = 0; !code && byte < 16; byte++) sscanf(digits + 2 * byte, "%2hhx", uuid + byte);
  return code;
}

API cuDeviceTotalMem_v2(size_t *bytes, int device) {
  ENTRY(entry, device);
  ANSWER(bytes, INVALID_VALUE, "cuda.devices.%d.memory", entry);
}

API cuDeviceGetAttribute(int *value, int attribute, int device) {
  ENTRY(entry, device);
  ANSWER(value, INVALID_VALUE, "cuda.devices.%d.%d", entry, attribute);
}

static int peer_answer(int *value, const char *key, int device, int peer) {
  ENTRY(entry, device);
  ENTRY(other, peer);
  ANSWER(value, INVALID_DEVICE, "cuda.devices.%d.%s.%d", entry, key, other);
}

API cuDeviceCanAccessPeer(int *value, int device, int peer) {
  return peer_answer(value, "can_access", device, peer);
}

API cuDeviceGetP2PAttribute(int *value, int attribute, int device, int peer) {
  const char *keys[] = {"", "performance_rank", "access_supported", "native_atomics"};
  return attribute >= 1 && attribute <= 3 ? peer_answer(value, keys[attribute], device, peer)
                                          : INVALID_VALUE;
}

/* cuda-bindings finds every function through this. It gives the newest version defined. */
API cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags,
                        int *status) {
  Dl_info self;
  dladdr((void *)choose_visible, &self);
  void *library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  const char *suffixes[] = {"_v4", "_v3", "_v2", ""};
  *function = NULL;
  for (int tried = 0; tried < 4 && !*function; tried++) {
    char symbol[256];
    snprintf(symbol, sizeof symbol, "%s%s", name, suffixes[tried]);
    *function = dlsym(library, symbol);
  }
  if (status) *status = !*function;
  return 0;
}
