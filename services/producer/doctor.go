package producer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/drm"
	"github.com/gpuyard/gpuyard/services/producer/internal/kernlog"
	"github.com/gpuyard/gpuyard/services/producer/internal/nvml"
	"github.com/gpuyard/gpuyard/services/producer/internal/owner"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// Status is the result of one check.
type Status string

// The statuses.
const (
	OK   Status = "ok"
	Off  Status = "off"  // turned off, or not on this machine
	Warn Status = "warn" // something goes unmeasured
	Fail Status = "fail"
)

// Check is one check, with what to change if anything.
type Check struct {
	Name           string
	Status         Status
	Detail, Advice string
}

// Diagnose says what a producer with these settings can and cannot measure. It publishes nothing.
func Diagnose(ctx context.Context, c Config) ([]Check, error) {
	c, err := c.withDefaults()
	if err != nil {
		return nil, err
	}
	if c.Source == SourceSim {
		return []Check{{"gpus", Off, "the fleet is simulated", "drop --source sim to check this machine"}}, nil
	}
	s := newSources(c)
	defer s.close()
	r := s.read(ctx, time.Now())
	if len(r.Cards) > 0 {
		time.Sleep(300 * time.Millisecond) // rates need two readings
		r = s.read(ctx, time.Now())
	}
	checks := []Check{checkNVML(c, r), checkDRM(c, r)}
	var all []card.Card
	for _, gpu := range r.Cards {
		checks, all = append(checks, checkCard(gpu)), append(append(all, gpu), gpu.Slices...)
	}
	if len(r.Cards) == 0 {
		checks = append(checks, Check{"gpus", Fail, "there is no GPU to measure", "see the lines above, or try --source sim"})
	}
	owners := newResolver(c, 5*time.Second)
	defer owners.Close()
	view := owners.Resolve(ctx, time.Now(), all)
	checks = append(checks, checkNamespace(c, all, view), checkPermissions(c, view), checkKernelLog(c))
	for _, source := range owners.Sources() {
		checks = append(checks, checkSource(source))
	}
	return checks, ctx.Err()
}

func checkNVML(c Config, r reading) Check {
	failure, known := errors.AsType[*nvml.Error](r.nvmlErr)
	switch {
	case c.Source == SourceDRM:
		return Check{"nvidia driver", Off, "--source drm leaves it out", ""}
	case known && nvml.Absent(failure) && drm.HasNVIDIA(c.SysfsRoot):
		return Check{"nvidia driver", Fail, "an NVIDIA card is on the PCI bus, but " + failure.Cause(), failure.Advice()}
	case known && nvml.Absent(failure) && c.Source == SourceAuto && c.NVMLLibrary == nvml.DefaultLibrary:
		return Check{"nvidia driver", Off, "no NVIDIA card is on the PCI bus, and " + failure.Cause(), ""}
	case known:
		return Check{"nvidia driver", Fail, failure.Cause(), failure.Advice()}
	case r.nvmlErr != nil:
		return Check{"nvidia driver", Fail, r.nvmlErr.Error(), "look for XIDs in the kernel log; a wedged driver needs a reboot"}
	case len(r.Driver.Lacks) > 0:
		return Check{"nvidia driver", Warn, "version " + r.Driver.Version + " cannot measure: " + strings.Join(r.Driver.Lacks, "; "), "upgrade the driver"}
	}
	return Check{"nvidia driver", OK, "version " + r.Driver.Version + ", through " + c.NVMLLibrary, ""}
}

func checkDRM(c Config, r reading) Check {
	switch {
	case c.Source == SourceNVML:
		return Check{"amd and intel", Off, "--source nvml leaves them out", ""}
	case r.drmErr != nil && c.Source == SourceDRM:
		return Check{"amd and intel", Fail, r.drmErr.Error() + " of " + c.SysfsRoot, "load amdgpu, i915 or xe; in a container, mount the host's /sys and give --sysfs-root"}
	case r.drmErr != nil:
		return Check{"amd and intel", Off, r.drmErr.Error() + " of " + c.SysfsRoot, ""}
	}
	return Check{"amd and intel", OK, "read from " + c.SysfsRoot, ""}
}

func checkCard(c card.Card) Check {
	f := Check{Name: fmt.Sprint(c.Vendor, " gpu ", c.Index), Status: OK, Detail: proc.Text(cmp.Or(c.Name, c.Identifier()))}
	if c.Silence != "" {
		return Check{f.Name, Fail, string(c.Silence) + ": " + c.Why, "look at the kernel log, then reset the card or reboot"}
	}
	var missing []string
	for _, reading := range []struct {
		name  string
		known bool
	}{
		{"utilisation", c.Readings.Get(readings.Utilization) != nil},
		{"memory", c.Readings.Get(readings.MemoryUsed) != nil},
		{"power", c.Readings.Get(readings.Power) != nil},
		{"temperature", c.Readings.Get(readings.Temperature) != nil},
		{"SM and tensor activity", c.Readings.Get(readings.SMActive) != nil},
		{"processes", !c.Unlisted},
	} {
		if !reading.known {
			missing = append(missing, reading.name)
		}
	}
	if len(c.Slices) > 0 {
		f.Detail += fmt.Sprintf(", in %d MIG slices", len(c.Slices))
	}
	if len(missing) > 0 {
		f.Detail += "; it does not report " + strings.Join(missing, ", ")
	}
	if c.UncorrectedECC != nil && *c.UncorrectedECC > 0 || c.RemapPending != nil && (*c.RemapPending || c.RemapFailed != nil && *c.RemapFailed) {
		f.Status, f.Detail, f.Advice = Fail, f.Detail+"; it has uncorrectable memory errors", "drain the card and reset it"
	} else if c.Unlisted {
		f.Status, f.Advice = Warn, "run the producer as root"
	}
	return f
}

// hostNamespace is the kernel's fixed number for the first PID namespace.
const hostNamespace = "pid:[4026531836]"

func checkNamespace(c Config, cards []card.Card, view owner.View) Check {
	const name, advice = "pid namespace", "share the host's PIDs (--pid host, or hostPID: true), or mount its /proc and give --proc-root"
	host := proc.FS(c.ProcRoot)
	if len(host.PIDs()) == 0 {
		return Check{name, Warn, c.ProcRoot + " shows no process, so none gets an owner", advice}
	}
	for _, gpu := range cards {
		if i := slices.IndexFunc(gpu.Processes, func(p card.Process) bool { return view.Processes[p.PID] == nil }); i >= 0 {
			return Check{name, Warn, fmt.Sprintf("GPU process %d is not in %s, so it gets no owner", gpu.Processes[i].PID, c.ProcRoot), advice}
		}
	}
	link, err := os.Readlink(host.Path(1, "ns/pid"))
	if err != nil {
		link, err = os.Readlink(c.ProcRoot + "/self/ns/pid")
	}
	if err == nil && link != hostNamespace {
		return Check{name, Warn, c.ProcRoot + " is a container's, where the driver's PIDs may name other processes", advice}
	}
	return Check{name, OK, fmt.Sprintf("%s shows every GPU process (%d now)", c.ProcRoot, len(view.Processes)), ""}
}

// checkPermissions also tries the GPU processes, since a security module can refuse what the capabilities allow.
func checkPermissions(c Config, view owner.View) Check {
	const unknown = ", so grant ids, Slurm accounts and GPUs, listeners, and AMD and Intel processes go unseen"
	if !mayInspect() {
		return Check{"permissions", Warn, "other users' processes are closed to this one" + unknown,
			"run as root, or with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"}
	}
	for pid := range view.Processes {
		if _, err := os.Readlink(proc.FS(c.ProcRoot).Path(pid, "exe")); errors.Is(err, fs.ErrPermission) {
			return Check{"permissions", Warn, fmt.Sprint("a security module closes process ", pid, " to this one", unknown),
				"let the producer's AppArmor or SELinux profile read other processes"}
		}
	}
	return Check{"permissions", OK, "other users' processes can be inspected", ""}
}

func mayInspect() bool {
	const overrideOrSearch, ptrace = 1<<1 | 1<<2, 1 << 19
	_, rest, _ := strings.Cut(string(proc.ReadFile("/proc/self/status")), "CapEff:")
	var capabilities uint64
	_, _ = fmt.Sscanf(rest, "%x", &capabilities) // none, if they cannot be read
	return capabilities&ptrace != 0 && capabilities&overrideOrSearch != 0
}

func checkKernelLog(c Config) Check {
	if c.KernelLog == "" || c.Source == SourceDRM {
		return Check{"kernel log", Off, "not read; XIDs come from NVML alone, which can miss 79, 119 and 120", ""}
	}
	reader := kernlog.New(c.KernelLog, proc.FS(c.ProcRoot))
	defer reader.Close()
	lines, err := reader.Poll(time.Now())
	if err != nil {
		return Check{"kernel log", Warn, err.Error() + "; NVML alone can miss XIDs 79, 119 and 120",
			"run with CAP_SYSLOG and access to /dev/kmsg, or name a syslog file with --kernel-log"}
	}
	last, _ := reader.Poll(time.Now()) // a last line that has no end
	return Check{"kernel log", OK, fmt.Sprintf("%s holds %d XIDs", c.KernelLog, len(lines)+len(last)), ""}
}

var sourceAdvice = map[string]string{
	owner.SourceDocker:  "run as root or in the docker group, or give --docker-socket none",
	owner.SourceKubelet: "run as root with the kubelet's pod-resources folder mounted, or give --kubelet-socket none",
	owner.SourceAPI:     "let the pod's service account list pods",
}

func checkSource(s owner.Status) Check {
	switch {
	case s.Off:
		return Check{s.Name, Off, "not on this node, or turned off", ""}
	case s.Err != nil:
		return Check{s.Name, Warn, "no names or allocations: " + s.Err.Error(), sourceAdvice[s.Name]}
	}
	return Check{s.Name, OK, "answers", ""}
}
