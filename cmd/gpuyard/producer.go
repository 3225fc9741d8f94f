package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/bus/spool"
	"github.com/gpuyard/gpuyard/internal/filelock"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/producer"
)

func newProducerCommand() *cobra.Command {
	cmd, _ := newProducerCommandWithFlags()
	return cmd
}

func newProducerCommandWithFlags() (*cobra.Command, *producerFlags) {
	cmd := &cobra.Command{
		Use:   "producer",
		Short: "Measure this node's GPUs, their processes and their faults",
		Long: `Measure this node's NVIDIA, AMD and Intel GPUs each interval, name the owner of every process, and publish the result.
While NATS is away, events wait on disk. With --nats-url none it is only a Prometheus exporter.`,
		Example: `  gpuyard producer
  gpuyard producer --nats-url none --dcgm-names --metrics-listen :9400
  gpuyard producer --source sim --sim-nodes 8`,
		Args: cobra.NoArgs,
		// The runtime's memory and wake-ups grow with its threads, and a GPU node has hundreds of cores. up skips this.
		PreRun: func(*cobra.Command, []string) { runtime.GOMAXPROCS(1) },
	}
	shared, f := bindService(cmd, natsUnlessNone, 9400), bindProducer(cmd)
	spoolSize := units.Size(bus.DefaultSpoolBytes)
	flags := cmd.Flags()
	flags.StringVar(&f.SpoolDir, "spool-dir", "", "`folder` for events while NATS is away, or none (default: gpuyard/spool/NODE under $XDG_STATE_HOME, else under /var/lib for root, else ~/.local/state)")
	flags.Var(&spoolSize, "spool-size", "bound of that folder; past it the oldest events go, and the gap is reported")
	flags.BoolVar(&f.DCGMNames, "dcgm-names", false, "also serve dcgm-exporter's metric names and labels")
	flags.BoolVar(&f.WaitForGPU, "wait-for-gpu", false, "keep running, not ready, on a machine that shows no GPU")
	flags.IntVar(&f.SimNodes, "sim-nodes", 0, "nodes of --source sim (default 4, or 1 with --node)")
	flags.IntVar(&f.SimGPUs, "sim-gpus", 4, "GPUs on each simulated node")
	flags.IntVar(&f.Seed, "seed", 0, "seed of the simulated fleet")
	cmd.RunE = func(*cobra.Command, []string) error {
		c, err := f.config()
		if err != nil {
			return err
		} else if c.SpoolBytes = int64(spoolSize); c.SpoolBytes < spool.MinBytes {
			return usagef("--spool-size must be at least 64KiB")
		}
		return shared.serve(func(ctx context.Context, s service) error {
			if c.Bus, c.Log, c.Ops = s.Bus, s.Log, s.Ops; c.SpoolDir != "" || c.Bus == nil {
				return producer.Run(ctx, c)
			}
			return runWithDefaultSpool(ctx, c)
		})
	}
	return cmd, f
}

// producerFlags say what to measure. producer, doctor and up share them.
type producerFlags struct {
	producer.Config
	interval, timeout units.Span
}

func bindProducer(cmd *cobra.Command) *producerFlags {
	f := &producerFlags{interval: units.Span(5 * time.Second), timeout: units.Span(5 * time.Second)}
	flags := cmd.Flags()
	flags.StringVar(&f.Source, "source", producer.SourceAuto, "auto (every vendor on the machine), nvml, drm (AMD and Intel) or sim")
	flags.StringVar(&f.Node, "node", "", "this machine's `name`; in Kubernetes, that of its Node (default: the host name)")
	flags.Var(&f.interval, "interval", "time between measurements")
	flags.Var(&f.timeout, "driver-timeout", "how long a card may take to answer before it counts as stalled")
	flags.StringVar(&f.NVMLLibrary, "nvml-library", "", "`path` of NVML (default: libnvidia-ml.so.1 on the loader's path)")
	flags.StringVar(&f.SysfsRoot, "sysfs-root", "/sys", "`folder` of the host's sysfs")
	flags.StringVar(&f.ProcRoot, "proc-root", "/proc", "`folder` of the host's /proc")
	flags.StringVar(&f.DockerSocket, "docker-socket", "/var/run/docker.sock", "`path` of Docker's or Podman's socket, or none")
	flags.StringVar(&f.KubeletSocket, "kubelet-socket", "/var/lib/kubelet/pod-resources/kubelet.sock",
		"`path` of the kubelet's pod-resources socket, or none, which also keeps a pod from asking its API server")
	flags.StringVar(&f.KernelLog, "kernel-log", "/dev/kmsg", "where to read XIDs: /dev/kmsg, the `path` of a dmesg or syslog file, or none")
	flags.StringSliceVar(&f.WorkloadLabels, "workload-label", nil, "`label` of pods and containers that their workloads carry, such as team; repeat for more")
	return f
}

func (f *producerFlags) config() (producer.Config, error) {
	c := f.Config
	if c.Interval, c.DriverTimeout = time.Duration(f.interval), time.Duration(f.timeout); c.Interval == 0 || c.DriverTimeout == 0 {
		return c, usagef("--interval and --driver-timeout must be above 0")
	}
	if err := c.Check(); err != nil {
		return c, usagef("%w", err)
	}
	return c, nil
}

// runWithDefaultSpool takes the next folder if another producer has this one, and memory if it may write none.
func runWithDefaultSpool(ctx context.Context, c producer.Config) error {
	const maxProducers = 16
	dir := defaultSpoolDir(c)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		c.Log.Warn("spooling in memory, which a restart loses; give a writable folder with --spool-dir", "error", err)
		return producer.Run(ctx, c)
	}
	c.SpoolDir = dir
	for next := 2; ; next++ {
		if err := producer.Run(ctx, c); !errors.Is(err, filelock.ErrHeld) || next > maxProducers {
			return err
		}
		c.Log.Warn("another producer of this node is running; unless each reads other cards, both will be recorded")
		c.SpoolDir = fmt.Sprint(dir, "+", next)
	}
}

func defaultSpoolDir(c producer.Config) string {
	root := os.Getenv("XDG_STATE_HOME")
	if home, err := os.UserHomeDir(); root == "" && err == nil && os.Geteuid() != 0 {
		root = filepath.Join(home, ".local", "state")
	}
	host, _ := os.Hostname() // Run reports a missing one
	name := url.QueryEscape(cmp.Or(c.Node, host))
	if c.Source == producer.SourceSim {
		name += "+sim"
	}
	return filepath.Join(cmp.Or(root, "/var/lib"), "gpuyard", "spool", name)
}
