/* A stand-in for libnvidia-ml.so.1 that answers from a state file. It serves one thread.
 *
 *   gcc -shared -fPIC -O1 -o libnvidia-ml.so.1 nvml.c -ldl
 *
 * -DDRIVER=470 leaves out what that driver lacks; -DDRIVER=535 has the 32-byte process records of early 535. */
#ifndef DRIVER
#define DRIVER 570
#endif
#include "state.h"

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10 };

static int matches(const char *pattern, const char *function) {
  return *pattern && (!strcmp(pattern, "all") || strstr(function, pattern));
}

static int misbehave(device *d, const char *function) {
  if (d && d->parent) d = d->parent;
  while (matches(state.hang, function) || (d && matches(d->hang, function))) pause();
  if (!d) return SUCCESS;
  if (matches(d->crash, function)) raise(SIGKILL);
  return matches(d->fail, function) ? d->fail_code : d->error;
}

#define ENTER(d) do { int code = misbehave(d, __func__); if (code) return code; } while (0)
#define ANSWER(value, scale) do { ENTER(d); if ((value) == ABSENT) return NOT_SUPPORTED; *out = (value) * (scale); return SUCCESS; } while (0)
#define EACH_PROCESS(p) for (process *p = state.processes; p < state.processes + state.process_count; p++) if (!p->gone)

static u64 now_us(void) {
  struct timespec t;
  clock_gettime(CLOCK_REALTIME, &t);
  return t.tv_sec * 1000000ULL + t.tv_nsec / 1000;
}

static int runs_on(process *p, device *d) { return p->on == d || p->on->parent == d; }

static u64 used(device *d) {
  u64 sum = 0;
  if (d->memory_used != SUMMED) return d->memory_used;
  EACH_PROCESS(p) if (p->lists && runs_on(p, d) && p->memory != ABSENT) sum += p->memory;
  return sum;
}

static u64 util(device *d) {
  u64 sum = 0;
  if (d->mig || d->parent) return ABSENT;
  if (d->util != SUMMED) return d->util;
  EACH_PROCESS(p) if (p->lists && p->on == d && p->util != ABSENT) sum += p->util;
  return sum > 100 ? 100 : sum;
}

/* The library and its devices. */

int nvmlInit_v2(void) { reload(); ENTER(NULL); return state.init; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { (void)code; return "error from the stand-in library"; }
int nvmlSystemGetDriverVersion(char *out, u32 n) { snprintf(out, n, "%s", state.version); return SUCCESS; }
int nvmlDeviceGetCount_v2(u32 *out) { reload(); ENTER(NULL); *out = state.gpu_count; return state.init; }

int nvmlDeviceGetHandleByIndex_v2(u32 index, device **out) {
  if (!(*out = child_at(NULL, index))) return INVALID_ARGUMENT;
  ENTER(*out);
  return SUCCESS;
}

int nvmlDeviceGetUUID(device *d, char *out, u32 n) { ENTER(d); snprintf(out, n, "%s", d->uuid); return SUCCESS; }
int nvmlDeviceGetName(device *d, char *out, u32 n) { ENTER(d); snprintf(out, n, "%s", d->name); return SUCCESS; }
int nvmlDeviceGetMinorNumber(device *d, u32 *out) { ANSWER(d->minor, 1); }

typedef struct { char legacy[16]; u32 domain, bus, device, id, subsystem; char bus_id[32]; } pci_info;

int nvmlDeviceGetPciInfo_v3(device *d, pci_info *out) {
  ENTER(d);
  if (sscanf(d->pci, "%x:%x:%x", &out->domain, &out->bus, &out->device) != 3) return NOT_SUPPORTED;
  snprintf(out->bus_id, sizeof out->bus_id, "%08X:%02X:%02X.0", out->domain, out->bus, out->device);
  return SUCCESS;
}

/* Readings. */

int nvmlDeviceGetPowerUsage(device *d, u32 *out) { ANSWER(d->power, 1000); }
int nvmlDeviceGetEnforcedPowerLimit(device *d, u32 *out) { ANSWER(d->power_limit, 1000); }
int nvmlDeviceGetTotalEnergyConsumption(device *d, u64 *out) { ANSWER(d->energy, 1000); }
int nvmlDeviceGetTemperature(device *d, int sensor, u32 *out) { (void)sensor; ANSWER(d->temperature, 1); }
int nvmlDeviceGetClockInfo(device *d, int clock, u32 *out) { ANSWER(clock == 2 ? d->memory_clock : d->sm_clock, 1); }
int nvmlDeviceGetCurrentClocksThrottleReasons(device *d, u64 *out) { ANSWER(d->throttle, 1); }
int nvmlDeviceGetTotalEccErrors(device *d, int uncorrected, int counter, u64 *out) { (void)counter; ANSWER(d->ecc, uncorrected); }

int nvmlDeviceGetRemappedRows(device *d, u32 *corrected, u32 *uncorrected, u32 *out, u32 *failed) {
  *corrected = *uncorrected = 0;
  *failed = d->remap_failed;
  ANSWER(d->remap_pending, 1);
}

int nvmlDeviceGetUtilizationRates(device *d, u32 *out) {
  out[1] = d->memory_util;
  ANSWER(util(d), 1);
}

typedef struct { u64 total, free, used; } memory_v1;

int nvmlDeviceGetMemoryInfo(device *d, memory_v1 *out) {
  ENTER(d);
  if (d->memory_total == ABSENT) return NOT_SUPPORTED;
  u64 taken = used(d) + (d->parent ? 0 : d->memory_reserved);
  *out = (memory_v1){d->memory_total, d->memory_total - taken, taken};
  return SUCCESS;
}

typedef struct { u64 time, value; } sample;

int nvmlDeviceGetSamples(device *d, int kind, u64 since, int *type, u32 *count, sample *out) {
  ENTER(d);
  if (kind != 1 || util(d) == ABSENT) return NOT_SUPPORTED;
  u32 n = d->sample_count ? d->sample_count : 1;
  if (out && *count < n) return INSUFFICIENT_SIZE;
  u64 now = now_us();
  if (now - n <= since) return NOT_FOUND;
  for (u32 i = 0; out && i < n; i++) out[i] = (sample){now - i, d->sample_count ? d->samples[i] : util(d)};
  *type = 1;
  *count = n;
  return SUCCESS;
}

/* Processes. */

typedef struct { u32 pid; u64 memory; u32 gi, ci; u64 protected_memory; } process_info;

static int list(device *d, int which, size_t size, u32 *count, char *out) {
  u32 n = 0;
  EACH_PROCESS(p) {
    if (!(p->lists & which) || !runs_on(p, d)) continue;
    process_info info = {p->pid, p->memory, p->on->parent ? p->on->gi : ~0U, p->on->parent ? p->on->ci : ~0U, ABSENT};
    if (out && n < *count) memcpy(out + n * size, &info, size);
    n++;
  }
  int code = n > *count ? INSUFFICIENT_SIZE : SUCCESS;
  *count = n;
  return code;
}

#define LISTS(suffix, size) \
  int nvmlDeviceGetComputeRunningProcesses##suffix(device *d, u32 *n, char *out) { ENTER(d); return list(d, COMPUTE, size, n, out); } \
  int nvmlDeviceGetGraphicsRunningProcesses##suffix(device *d, u32 *n, char *out) { ENTER(d); return list(d, GRAPHICS, size, n, out); } \
  int nvmlDeviceGetMPSComputeRunningProcesses##suffix(device *d, u32 *n, char *out) { ENTER(d); return list(d, MPS, size, n, out); }

LISTS(, 16)
#if DRIVER >= 470
LISTS(_v2, 24)
#endif
#if DRIVER > 470
LISTS(_v3, DRIVER == 535 ? 32 : 24)
#endif

typedef struct { u32 pid; u64 time; u32 sm, memory, encoder, decoder; } process_sample;

/* With grow=1 the first answer understates the count, as if processes began between two calls. */
int nvmlDeviceGetProcessUtilization(device *d, process_sample *out, u32 *count, u64 since) {
  ENTER(d);
  if (util(d) == ABSENT) return NOT_SUPPORTED;
  u32 n = 0, room = out ? *count : 0;
  u64 now = now_us();
  EACH_PROCESS(p) {
    if (p->on != d || p->util == 0 || now - n <= since) continue;
    if (p->util == ABSENT) return NOT_SUPPORTED;
    if (n < room) out[n] = (process_sample){.pid = p->pid, .time = now - n, .sm = p->util};
    n++;
  }
  *count = d->grow && n > room + 1 ? room + 1 : n;
  return n == 0 ? NOT_FOUND : n > room ? INSUFFICIENT_SIZE : SUCCESS;
}

/* MIG. */

int nvmlDeviceGetMigMode(device *d, u32 *out, u32 *pending) { *pending = d->mig > 0; ANSWER(*pending, 1); }
int nvmlDeviceGetMaxMigDeviceCount(device *d, u32 *out) { ANSWER(7ULL, 1); }
int nvmlDeviceGetGpuInstanceId(device *d, u32 *out) { ANSWER(d->gi, 1); }
int nvmlDeviceGetComputeInstanceId(device *d, u32 *out) { ANSWER(d->ci, 1); }

int nvmlDeviceGetMigDeviceHandleByIndex(device *d, u32 index, device **out) {
  ENTER(d);
  return (*out = child_at(d, index)) ? SUCCESS : NOT_FOUND;
}

/* Events. Like the driver, it has no history: XIDs from before the registration are never delivered. */

typedef struct { device *on; u64 type, data; u32 gi, ci; } event;
static struct { int registered; u32 delivered; } listeners[MAX_DEVICES];

int nvmlEventSetCreate(void **out) { *out = listeners; return SUCCESS; }
int nvmlEventSetFree(void *set) { (void)set; return SUCCESS; }

int nvmlDeviceRegisterEvents(device *d, u64 types, void *set) {
  (void)set;
  ENTER(d);
  listeners[d - state.devices].registered = (types & 8) != 0;
  listeners[d - state.devices].delivered = d->xid_count;
  return SUCCESS;
}

int nvmlEventSetWait_v2(void *set, event *out, u32 timeout_ms) {
  (void)set;
  ENTER(NULL);
  for (u32 i = 0; i < state.device_count; i++) {
    device *d = &state.devices[i];
    if (listeners[i].delivered > d->xid_count) listeners[i].delivered = d->xid_count;
    if (!listeners[i].registered || listeners[i].delivered == d->xid_count) continue;
    *out = (event){d, 8, d->xids[listeners[i].delivered++], ~0U, ~0U};
    return SUCCESS;
  }
  if (timeout_ms) usleep(timeout_ms * 1000);
  return TIMEOUT;
}

/* What drivers after 470 added. */
#if DRIVER > 470

typedef struct { u32 version; u64 total, reserved, free, used; } memory_v2;

int nvmlDeviceGetMemoryInfo_v2(device *d, memory_v2 *out) {
  ENTER(d);
  if (d->memory_total == ABSENT) return NOT_SUPPORTED;
  u64 reserved = d->parent ? 0 : d->memory_reserved;
  *out = (memory_v2){out->version, d->memory_total, reserved, d->memory_total - reserved - used(d), used(d)};
  return SUCCESS;
}

int nvmlDeviceGetCurrentClocksEventReasons(device *d, u64 *out) { ANSWER(d->throttle, 1); }
int nvmlDeviceGetConfComputeMemSizeInfo(void) { return NOT_SUPPORTED; }
#if DRIVER > 535
int nvmlDeviceGetRunningProcessDetailList(void) { return NOT_SUPPORTED; }
#endif

typedef struct { u64 sm, tensor; } gpm_sample;
typedef struct { u32 id, code; double value; const char *names[3]; } gpm_metric;
typedef struct { u32 version, count; gpm_sample *first, *second; gpm_metric metrics[]; } gpm_query;

static int gpm_take(device *d, gpm_sample *out) { *out = (gpm_sample){d->sm, d->tensor}; return d->sm == ABSENT ? NOT_SUPPORTED : SUCCESS; }

int nvmlGpmQueryDeviceSupport(device *d, u32 *out) { ENTER(d); out[1] = d->sm != ABSENT; return SUCCESS; }
int nvmlGpmSampleAlloc(gpm_sample **out) { *out = calloc(1, sizeof **out); return SUCCESS; }
int nvmlGpmSampleFree(gpm_sample *s) { free(s); return SUCCESS; }
int nvmlGpmSampleGet(device *d, gpm_sample *out) { ENTER(d); return gpm_take(d, out); }

int nvmlGpmMigSampleGet(device *d, u32 gi, gpm_sample *out) {
  ENTER(d);
  for (u64 i = 0; i < d->mig; i++)
    if (child_at(d, i)->gi == gi) return gpm_take(child_at(d, i), out);
  return INVALID_ARGUMENT;
}

int nvmlGpmMetricsGet(gpm_query *q) {
  for (gpm_metric *m = q->metrics; m < q->metrics + q->count; m++) {
    u64 value = m->id == 2 ? q->second->sm : m->id == 5 ? q->second->tensor : ABSENT;
    m->code = value == ABSENT ? NOT_SUPPORTED : SUCCESS;
    m->value = value;
  }
  return SUCCESS;
}
#endif
