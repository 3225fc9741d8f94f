package producer

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/services/producer/internal/nvml"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// The sources of measurements.
const (
	SourceAuto = "auto" // every vendor on the machine, and never a simulation
	SourceNVML = "nvml"
	SourceDRM  = "drm" // AMD and Intel
	SourceSim  = "sim"
)

const (
	minInterval, maxInterval = 10 * time.Millisecond, 10 * time.Minute
	maxSimNodes, maxSimGPUs  = 4096, 64
	maxLabels                = 16
)

// Config sets up a producer. The zero value measures this machine's GPUs, asks no socket and reads no kernel log.
type Config struct {
	// Bus takes the events. With none the producer is only an exporter.
	Bus *bus.Bus
	Log *slog.Logger
	Ops *ops.Service

	// Source is SourceAuto by default.
	Source string
	// Node is the host name by default.
	Node string
	// Interval is 5 seconds by default.
	Interval time.Duration
	// WaitForGPU keeps Run going, not ready, on a machine that shows no sign of a GPU.
	WaitForGPU bool

	// NVMLLibrary is libnvidia-ml.so.1 on the loader's path by default.
	NVMLLibrary string
	// DriverTimeout is how long one card may take to answer, 5 seconds by default.
	DriverTimeout time.Duration
	// SysfsRoot and ProcRoot are /sys and /proc by default.
	SysfsRoot, ProcRoot string
	// DockerSocket, KubeletSocket and KernelLog are off if empty or "none".
	// With KubeletSocket on, a producer in a pod also lists its node's pods from the API server.
	DockerSocket, KubeletSocket, KernelLog string
	// WorkloadLabels are the labels of pods and containers that a workload carries.
	WorkloadLabels []string

	// SpoolDir keeps events while NATS is away, and the cards' state across restarts. With none, memory does.
	SpoolDir string
	// SpoolBytes bounds the events in it, to 256 MiB by default.
	SpoolBytes int64
	// DCGMNames adds dcgm-exporter's series to the metrics.
	DCGMNames bool

	// SimNodes, SimGPUs (on each node) and Seed shape the fleet of SourceSim.
	// By default it has 4 nodes, or 1 if Node is given, of 4 GPUs.
	SimNodes, SimGPUs, Seed int
}

// Check returns what is wrong with the settings. It looks at nothing on the machine.
func (c Config) Check() error {
	switch {
	case !slices.Contains([]string{"", SourceAuto, SourceNVML, SourceDRM, SourceSim}, c.Source):
		return fmt.Errorf("--source is auto, nvml, drm or sim, not %q", c.Source)
	case c.Interval != 0 && (c.Interval < minInterval || c.Interval > maxInterval):
		return fmt.Errorf("--interval is from 10ms to 10m, not %s", c.Interval)
	case c.DriverTimeout < 0:
		return errors.New("--driver-timeout must be above 0")
	case !validNode(c.Node):
		return fmt.Errorf("--node %.80q is no name: give up to 253 bytes of text, with no slash or control character", c.Node)
	case c.SimNodes < 0 || c.SimNodes > maxSimNodes || c.SimGPUs < 0 || c.SimGPUs > maxSimGPUs:
		return fmt.Errorf("--sim-nodes is from 1 to %d, and --sim-gpus from 1 to %d", maxSimNodes, maxSimGPUs)
	case len(c.WorkloadLabels) > maxLabels:
		return fmt.Errorf("give --workload-label at most %d times", maxLabels)
	}
	return nil
}

// validNode refuses a slash, which ends the node's part of a gpu_id.
func validNode(name string) bool {
	return proc.Text(name) == name && !slices.Contains([]byte(name), '/')
}

func (c Config) withDefaults() (Config, error) {
	if err := c.Check(); err != nil {
		return c, err
	}
	c.Source, c.Interval = cmp.Or(c.Source, SourceAuto), cmp.Or(c.Interval, 5*time.Second)
	c.NVMLLibrary, c.DriverTimeout = cmp.Or(c.NVMLLibrary, nvml.DefaultLibrary), cmp.Or(c.DriverTimeout, 5*time.Second)
	c.SysfsRoot, c.ProcRoot = cmp.Or(c.SysfsRoot, "/sys"), cmp.Or(c.ProcRoot, "/proc")
	c.Log, c.Ops = cmp.Or(c.Log, slog.New(slog.DiscardHandler)), cmp.Or(c.Ops, ops.New("producer"))
	for _, path := range []*string{&c.DockerSocket, &c.KubeletSocket, &c.KernelLog, &c.SpoolDir} {
		if *path == "none" {
			*path = ""
		}
	}
	if c.Node == "" && c.Source != SourceSim {
		var err error
		if c.Node, err = os.Hostname(); err != nil {
			return c, fmt.Errorf("%w; name this machine with --node", err)
		}
	}
	return c, nil
}

// refresh is the period of the slower work: allocations, listeners and searches of /proc.
func (c Config) refresh() time.Duration { return min(max(10*c.Interval, time.Second), 15*time.Second) }
