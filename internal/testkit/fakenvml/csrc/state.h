/* The state file of the stand-in NVML library. ../doc.go describes its lines. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef unsigned int u32;

#define ABSENT (~0ULL) /* "none" in the file: the card does not report it */
#define SUMMED (~1ULL) /* left out of the file: the sum over the card's processes */
enum { MAX_DEVICES = 128, MAX_PROCESSES = 4096, MAX_LIST = 64, MAX_TEXT = 1 << 20 };
enum { COMPUTE = 1, GRAPHICS = 2, MPS = 4 };

typedef struct device {
  char uuid[96], name[96], pci[32], hang[64], crash[64], fail[64];
  struct device *parent; /* set on a MIG slice */
  u64 index, minor, gi, ci, mig, error, fail_code, grow;
  u64 memory_total, memory_used, memory_reserved, util, memory_util, sm, tensor;
  u64 power, power_limit, energy, temperature, sm_clock, memory_clock;
  u64 throttle, ecc, remap_pending, remap_failed;
  u64 samples[MAX_LIST], xids[MAX_LIST];
  u32 sample_count, xid_count;
} device;

/* lists is 0 for a "sample" line, which only the utilisation call returns. */
typedef struct { device *on; u64 pid, memory, util; int lists, gone; } process;

static struct {
  char version[80], hang[64];
  u64 init, reap;
  device devices[MAX_DEVICES];
  process processes[MAX_PROCESSES];
  u32 device_count, gpu_count, process_count;
} state;

static u64 number(const char *text) {
  if (!strcmp(text, "none")) return ABSENT;
  char *unit;
  u64 n = strtoull(text, &unit, strncmp(text, "0x", 2) ? 10 : 16);
  const char *units = "KMGT", *at = *unit ? strchr(units, *unit) : NULL;
  return at ? n << (10 * (at - units + 1)) : n;
}

static u32 numbers(char *text, u64 *out) {
  u32 n = 0;
  for (char *item; n < MAX_LIST && (item = strsep(&text, ",")) && *item;) out[n++] = number(item);
  return n;
}

/* next_pair cuts one key=value, or key="a value", off the line. */
static int next_pair(char **line, char **key, char **value) {
  if (!*line) return 0;
  *line += strspn(*line, " \t\r");
  *key = strsep(line, "=");
  if (!*line) return 0;
  int quoted = **line == '"';
  *line += quoted;
  *value = strsep(line, quoted ? "\"" : " \t\r");
  return 1;
}

#define TEXT(s, field) if (!strcmp(key, #field)) { snprintf((s)->field, sizeof (s)->field, "%s", value); continue; }
#define NUMBER(s, field) if (!strcmp(key, #field)) { (s)->field = number(value); continue; }
#define UNKNOWN_KEY fprintf(stderr, "fake NVML: unknown key \"%s\"\n", key)

static void parse_driver(char *line) {
  for (char *key, *value; next_pair(&line, &key, &value);) {
    TEXT(&state, version) TEXT(&state, hang) NUMBER(&state, init) NUMBER(&state, reap)
    UNKNOWN_KEY;
  }
}

static void parse_device(char *line, device *parent) {
  if (state.device_count == MAX_DEVICES) return;
  device *d = &state.devices[state.device_count++];
  *d = (device){.parent = parent, .name = "NVIDIA H100 80GB HBM3", .memory_total = 80ULL << 30,
                .memory_used = SUMMED, .memory_reserved = 479 << 20, .util = SUMMED, .sm = ABSENT, .tensor = ABSENT,
                .power = 70, .power_limit = 700, .temperature = 35, .sm_clock = 1980, .memory_clock = 2619, .fail_code = 3};
  if (parent) {
    d->index = parent->mig++;
    d->gi = d->index + 1;
  } else {
    d->minor = d->index = state.gpu_count++;
  }
  snprintf(d->uuid, sizeof d->uuid, "%s-fa4e0000-0000-4000-8000-%012u", parent ? "MIG" : "GPU",
           parent ? state.device_count : (u32)d->index);
  snprintf(d->pci, sizeof d->pci, "0000:%02x:00.0", (u32)d->index + 0x10);
  for (char *key, *value; next_pair(&line, &key, &value);) {
    TEXT(d, uuid) TEXT(d, name) TEXT(d, pci) TEXT(d, hang) TEXT(d, crash) TEXT(d, fail)
    NUMBER(d, minor) NUMBER(d, gi) NUMBER(d, ci) NUMBER(d, error) NUMBER(d, fail_code) NUMBER(d, grow)
    NUMBER(d, memory_total) NUMBER(d, memory_used) NUMBER(d, memory_reserved)
    NUMBER(d, util) NUMBER(d, memory_util) NUMBER(d, sm) NUMBER(d, tensor)
    NUMBER(d, power) NUMBER(d, power_limit) NUMBER(d, energy) NUMBER(d, temperature)
    NUMBER(d, sm_clock) NUMBER(d, memory_clock)
    NUMBER(d, throttle) NUMBER(d, ecc) NUMBER(d, remap_pending) NUMBER(d, remap_failed)
    if (!strcmp(key, "samples")) d->sample_count = numbers(value, d->samples);
    else if (!strcmp(key, "xids")) d->xid_count = numbers(value, d->xids);
    else UNKNOWN_KEY;
  }
}

static device *child_at(device *parent, u64 index) {
  for (device *d = state.devices; d < state.devices + state.device_count; d++)
    if (d->parent == parent && d->index == index) return d;
  return NULL;
}

static device *named(const char *name) {
  for (device *d = state.devices; d < state.devices + state.device_count; d++)
    if (!strcmp(d->uuid, name)) return d;
  return *name >= '0' && *name <= '9' ? child_at(NULL, number(name)) : NULL;
}

static void parse_process(char *line, int lists) {
  process p = {.on = state.device_count ? &state.devices[state.device_count - 1] : NULL, .lists = lists};
  for (char *key, *value; next_pair(&line, &key, &value);) {
    NUMBER(&p, pid) NUMBER(&p, memory) NUMBER(&p, util)
    if (!strcmp(key, "gpu")) p.on = named(value);
    else if (!strcmp(key, "type"))
      p.lists = (strstr(value, "compute") ? COMPUTE : 0) | (strstr(value, "graphics") ? GRAPHICS : 0) | (strstr(value, "mps") ? MPS : 0);
    else UNKNOWN_KEY;
  }
  if (p.on && state.process_count < MAX_PROCESSES) state.processes[state.process_count++] = p;
}

static void parse(char *text) {
  state.init = state.reap = state.device_count = state.gpu_count = state.process_count = state.hang[0] = 0;
  snprintf(state.version, sizeof state.version, "%d.54.03", DRIVER);
  for (char *line; (line = strsep(&text, "\n"));) {
    line += strspn(line, " \t");
    char *kind = strsep(&line, " \t\r");
    if (!strcmp(kind, "driver")) parse_driver(line);
    else if (!strcmp(kind, "gpu")) parse_device(line, NULL);
    else if (!strcmp(kind, "mig") && state.gpu_count) parse_device(line, child_at(NULL, state.gpu_count - 1));
    else if (!strcmp(kind, "process")) parse_process(line, COMPUTE);
    else if (!strcmp(kind, "sample")) parse_process(line, 0);
    else if (*kind && *kind != '#') fprintf(stderr, "fake NVML: unknown line \"%s\"\n", kind);
  }
}

static size_t read_state(const char *suffix, char *into, size_t room) {
  char path[4096];
  const char *given = getenv("FAKE_NVML_STATE");
  Dl_info self;
  if (given && *given) snprintf(path, sizeof path, "%s%s", given, suffix);
  else if (dladdr((void *)read_state, &self)) snprintf(path, sizeof path, "%s.state%s", self.dli_fname, suffix);
  else return 0;
  FILE *f = fopen(path, "r");
  if (!f) return 0;
  size_t n = fread(into, 1, room, f);
  fclose(f);
  return n;
}

static int exited(u64 pid) {
  char path[64], stat[512] = "";
  snprintf(path, sizeof path, "/proc/%llu/stat", pid);
  FILE *f = fopen(path, "r");
  if (!f) return 1;
  char *end = fgets(stat, sizeof stat, f) ? strrchr(stat, ')') : NULL;
  fclose(f);
  return !end || end[2] == 'Z';
}

/* reload keeps the last state while the file is empty, as it is midway through a shell's ">". */
static void reload(void) {
  static char text[2 * MAX_TEXT + 2], last[sizeof text];
  size_t n = read_state("", text, MAX_TEXT);
  if (n == 0) return;
  text[n++] = '\n';
  n += read_state(".jobs", text + n, MAX_TEXT);
  text[n] = 0;
  if (strcmp(text, last)) {
    strcpy(last, text);
    parse(text);
  }
  for (process *p = state.processes; state.reap && p < state.processes + state.process_count; p++)
    p->gone = p->gone || exited(p->pid);
}
