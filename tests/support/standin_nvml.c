/* A stand-in libnvidia-ml.so.1. A handle is its device's key, such as "nvml.devices.0". */
#define _GNU_SOURCE
#include "standin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define API __attribute__((weak)) int
enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9, CORRUPTED_INFOROM = 14 };
enum { SIGNED_LONG_LONG = 4 };
typedef char *Device;
typedef struct {
  char legacy_address[16];
  unsigned domain, bus, device, id, subsystem;
  char address[32];
} PciInfo;
typedef struct { unsigned version; char cluster[16]; unsigned status, clique; char state; unsigned mask; char summary; } FabricInfo;
typedef struct { unsigned id, scope; long long time, latency; unsigned type, code; long long value; } FieldValue;
typedef struct { unsigned version; long long counts[11]; unsigned exceeded; } SramStatus;

#define TRY(call) do { int code = (call); if (code) return code; } while (0)
#define READ(out, ...) \
  do { long long n; TRY(standin_number(NOT_SUPPORTED, &n, __VA_ARGS__)); (out) = n; } while (0)
#define COPY(out, size, ...) \
  do { const char *t; TRY(standin_text(NOT_SUPPORTED, &t, __VA_ARGS__)); strncpy(out, t, size); } while (0)
#define NUMBER(name) \
  API nvmlDeviceGet##name(Device d, unsigned *out) { READ(*out, "%s." #name, d); return 0; }
#define TEXT(name) \
  API nvmlDeviceGet##name(Device d, char *out, unsigned size) { COPY(out, size, "%s." #name, d); return 0; }
#define MODE(name)                                                          \
  API nvmlDeviceGet##name(Device d, unsigned *current, unsigned *pending) { \
    READ(*current, "%s." #name ".0", d);                                    \
    *pending = *current;                                                    \
    return 0;                                                               \
  }

API nvmlInitWithFlags(unsigned flags) {
  const char *unused;
  int code = standin_text(0, &unused, "nvml.init");
  /* The toolkit's stub does this. */
  if (code == DRIVER_NOT_LOADED) puts("WARNING: this is not the driver's library"), fflush(stdout);
  return code;
}
API nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
API nvmlShutdown(void) { return 0; }
API nvmlSystemGetDriverVersion(char *out, unsigned size) { COPY(out, size, "nvml.driver_version"); return 0; }
API nvmlSystemGetCudaDriverVersion(int *out) { READ(*out, "nvml.cuda_version"); return 0; }
API nvmlDeviceGetCount_v2(unsigned *out) { READ(*out, "nvml.count"); return 0; }

API nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *out) {
  const char *unused;
  TRY(standin_text(0, &unused, "nvml.devices.%u.handle", index));
  return asprintf(out, "nvml.devices.%u", index) < 0;
}

API nvmlDeviceGetHandleByUUID(const char *uuid, Device *out) {
  unsigned count;
  READ(count, "nvml.count");
  for (unsigned index = 0; index < count; index++) {
    const char *own = "";
    standin_text(0, &own, "nvml.devices.%u.UUID", index);
    if (!strcmp(own, uuid)) return nvmlDeviceGetHandleByIndex_v2(index, out);
  }
  return NOT_FOUND;
}

TEXT(Name) TEXT(UUID) TEXT(VbiosVersion)
MODE(EccMode) MODE(MigMode)
NUMBER(MemoryBusWidth) NUMBER(VirtualizationMode) NUMBER(ComputeMode) NUMBER(PersistenceMode)
NUMBER(EnforcedPowerLimit) NUMBER(PowerManagementDefaultLimit) NUMBER(GpuInstanceId)
NUMBER(CurrPcieLinkGeneration) NUMBER(MaxPcieLinkGeneration) NUMBER(GpuMaxPcieLinkGeneration)
NUMBER(CurrPcieLinkWidth) NUMBER(MaxPcieLinkWidth)

NUMBER(RetiredPagesPendingStatus) NUMBER(PcieReplayCounter) NUMBER(FanSpeed) NUMBER(PowerUsage)

API nvmlDeviceGetCurrentClocksEventReasons(Device d, unsigned long long *out) {
  READ(*out, "%s.CurrentClocksEventReasons", d);
  return 0;
}

API nvmlDeviceGetSupportedClocksEventReasons(Device d, unsigned long long *out) {
  READ(*out, "%s.SupportedClocksEventReasons", d);
  return 0;
}

API nvmlDeviceGetTemperature(Device d, unsigned sensor, unsigned *out) {
  READ(*out, "%s.Temperature:%u", d, sensor);
  return 0;
}

API nvmlDeviceGetTemperatureThreshold(Device d, unsigned kind, unsigned *out) {
  READ(*out, "%s.TemperatureThreshold:%u", d, kind);
  return 0;
}

/* These structures start with a version. */
API nvmlDeviceGetMarginTemperature(Device d, int out[2]) { READ(out[1], "%s.MarginTemperature", d); return 0; }
API nvmlDeviceGetUnrepairableMemoryFlag_v1(Device d, unsigned out[2]) {
  READ(out[1], "%s.UnrepairableMemoryFlag_v1", d);
  return 0;
}
API nvmlDeviceGetRepairStatus(Device d, unsigned out[3]) {
  READ(out[1], "%s.RepairStatus.0", d);
  READ(out[2], "%s.RepairStatus.1", d);
  return 0;
}
API nvmlDeviceGetSramEccErrorStatus(Device d, SramStatus *out) {
  standin_number(0, &out->counts[3], "%s.SramEccErrorStatus.volatileUncParity", d);
  READ(out->exceeded, "%s.SramEccErrorStatus.bThresholdExceeded", d);
  return 0;
}
API nvmlDeviceGetGpuFabricInfoV(Device d, FabricInfo *out) {
  READ(out->state, "%s.GpuFabricInfo.state", d);
  READ(out->status, "%s.GpuFabricInfo.status", d);
  READ(out->mask, "%s.GpuFabricInfo.healthMask", d);
  if (out->version >> 24 >= 3) READ(out->summary, "%s.GpuFabricInfo.healthSummary", d);
  return 0;
}

API nvmlDeviceGetRemappedRows(Device d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
  READ(*uncorrected, "%s.RemappedRows.1", d);
  READ(*pending, "%s.RemappedRows.2", d);
  READ(*failed, "%s.RemappedRows.3", d);
  return 0;
}

API nvmlDeviceGetRetiredPages(Device d, unsigned cause, unsigned *count, unsigned long long *pages) {
  READ(*count, "%s.RetiredPages:%u", d, cause);
  return 0;
}

API nvmlDeviceGetTotalEccErrors(Device d, unsigned type, unsigned counter, unsigned long long *out) {
  READ(*out, "%s.TotalEccErrors:%u:%u", d, type, counter);
  return 0;
}

API nvmlDeviceValidateInforom(Device d) {
  int valid;
  READ(valid, "%s.InforomValid", d);
  return valid ? 0 : CORRUPTED_INFOROM;
}

/* Link 0 has all of a GPU's NVLink errors. */
API nvmlDeviceGetFieldValues(Device d, int count, FieldValue *fields) {
  for (FieldValue *field = fields; field < fields + count; field++) {
    const char *kind = field->id == 161 ? "replay" : field->id == 162 ? "recovery" : field->id == 163 ? "crc"
                     : field->id == 214 ? "failed_recovery" : NULL;
    field->type = SIGNED_LONG_LONG;
    field->code = kind ? standin_number(NOT_SUPPORTED, &field->value, "%s.NvLinkErrors.%s", d, kind)
                       : standin_number(NOT_SUPPORTED, &field->value, "%s.FieldValues:%u", d, field->id);
    if (kind && field->scope) field->value = 0;
  }
  return 0;
}

/* Before Hopper. Every link has these counts. */
API nvmlDeviceGetNvLinkErrorCounter(Device d, unsigned link, unsigned counter, unsigned long long *out) {
  READ(*out, "%s.NvLinkErrorCounter:%u", d, counter);
  return 0;
}

API nvmlDeviceGetPciInfo_v3(Device d, PciInfo *out) {
  COPY(out->address, sizeof out->address, "%s.PciInfo.busId", d);
  READ(out->id, "%s.PciInfo.pciDeviceId", d);
  READ(out->subsystem, "%s.PciInfo.pciSubSystemId", d);
  return 0;
}

API nvmlDeviceGetMemoryInfo(Device d, unsigned long long out[3]) {
  READ(out[0], "%s.MemoryInfo.total", d);
  READ(out[1], "%s.MemoryInfo.free", d);
  out[2] = out[0] - out[1];
  return 0;
}

API nvmlDeviceGetCudaComputeCapability(Device d, int *major, int *minor) {
  READ(*major, "%s.CudaComputeCapability.0", d);
  READ(*minor, "%s.CudaComputeCapability.1", d);
  return 0;
}

API nvmlDeviceGetMaxClockInfo(Device d, unsigned clock, unsigned *out) {
  READ(*out, "%s.MaxClockInfo:%u", d, clock);
  return 0;
}

API nvmlDeviceGetMaxMigDeviceCount(Device d, unsigned *out) { READ(*out, "%s.slice_places", d); return 0; }

API nvmlDeviceGetMigDeviceHandleByIndex(Device d, unsigned place, Device *out) {
  const char *unused;
  TRY(standin_text(NOT_FOUND, &unused, "%s.slices.%u.UUID", d, place));
  return asprintf(out, "%s.slices.%u", d, place) < 0;
}

API nvmlDeviceGetAttributes_v2(Device d, unsigned out[8]) {
  READ(out[0], "%s.Attributes.multiprocessorCount", d);
  READ(out[1], "%s.Attributes.sharedCopyEngineCount", d);
  READ(out[6], "%s.Attributes.gpuInstanceSliceCount", d);
  READ(out[7], "%s.Attributes.computeInstanceSliceCount", d);
  return 0;
}

API nvmlDeviceGetNvLinkState(Device d, unsigned link, unsigned *active) {
  const char *unused;
  TRY(standin_text(NOT_SUPPORTED, &unused, "%s.nvlinks", d));
  *active = !standin_text(NOT_FOUND, &unused, "%s.nvlinks.%u", d, link);
  return link < 18 ? 0 : INVALID_ARGUMENT;
}

API nvmlDeviceGetNvLinkRemoteDeviceType(Device d, unsigned link, unsigned *type) {
  char end[32];
  COPY(end, sizeof end, "%s.nvlinks.%u", d, link);
  *type = strchr(end, ':') ? 0 : atoi(end);
  return 0;
}

API nvmlDeviceGetNvLinkRemotePciInfo_v2(Device d, unsigned link, PciInfo *out) {
  COPY(out->address, sizeof out->address, "%s.nvlinks.%u", d, link);
  return 0;
}

API nvmlDeviceGetTopologyCommonAncestor(Device d, Device peer, unsigned *level) {
  READ(*level, "%s.ancestor%s", d, strrchr(peer, '.'));
  return 0;
}

API nvmlDeviceGetP2PStatus(Device d, Device peer, unsigned capability, unsigned *status) {
  if (capability != 2) return NOT_SUPPORTED;
  READ(*status, "%s.nvlink_status%s", d, strrchr(peer, '.'));
  return 0;
}
