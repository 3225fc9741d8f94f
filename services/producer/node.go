package producer

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/internal/kubeapi"
	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/health"
	"github.com/gpuyard/gpuyard/services/producer/internal/kernlog"
	"github.com/gpuyard/gpuyard/services/producer/internal/kube"
	"github.com/gpuyard/gpuyard/services/producer/internal/metrics"
	"github.com/gpuyard/gpuyard/services/producer/internal/nvml"
	"github.com/gpuyard/gpuyard/services/producer/internal/owner"
	"github.com/gpuyard/gpuyard/services/producer/internal/pci"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
	"github.com/gpuyard/gpuyard/services/producer/internal/usage"
)

// node measures a real machine. Only the goroutine that calls tick uses it.
type node struct {
	Config
	out       *output
	schedule  *schedule
	sources   *sources
	surveyor  surveyor
	kernelLog *kernlog.Reader // nil if it is not read
	owners    *owner.Resolver
	tracker   *health.Tracker
	host      usage.Host

	expectNVML bool // a missing NVIDIA driver deserves a warning, even if other cards answer
	lastView   owner.View
	problems   map[string]string // the error that was last logged, by subject
}

func newNode(c Config, out *output) *node {
	n := &node{
		Config:     c,
		out:        out,
		schedule:   newSchedule(c.Node, c.Interval),
		sources:    newSources(c),
		surveyor:   surveyor{Config: c},
		owners:     newResolver(c, min(c.Interval, time.Second)),
		host:       usage.Host{Proc: proc.FS(c.ProcRoot)},
		expectNVML: c.NVMLLibrary != nvml.DefaultLibrary || pci.HasNVIDIA(c.SysfsRoot),
		problems:   map[string]string{},
	}
	if c.KernelLog != "" {
		n.kernelLog = kernlog.New(c.KernelLog, proc.FS(c.ProcRoot))
	}

	n.tracker = n.loadState()
	return n
}

// newResolver returns a resolver of owners that waits this long for its sources at each tick.
func newResolver(c Config, wait time.Duration) *owner.Resolver {
	config := owner.Config{
		Node:          c.Node,
		Proc:          proc.FS(c.ProcRoot),
		Sysfs:         c.SysfsRoot,
		DockerSocket:  c.DockerSocket,
		KubeletSocket: c.KubeletSocket,
		Bus:           c.Bus,
		Interval:      c.Interval,
		Labels:        c.WorkloadLabels,
		Refresh:       c.refreshPeriod(),
		Wait:          wait,
	}

	// A workstation's KUBECONFIG is often of a cluster that it is no part of, so that alone starts no watch.
	config.APIAtOnce = c.Kubeconfig != "" || (c.KubeletSocket != "" && kubeapi.InPod())
	if config.APIAtOnce || (c.KubeletSocket != "" && os.Getenv("KUBECONFIG") != "") {
		cluster := kubeapi.Config{Kubeconfig: c.Kubeconfig, IgnoreHome: true, Service: "producer"}
		config.API = kube.NewWatcher(cluster, c.Node)
	}
	return owner.New(config)
}

func (n *node) close() {
	n.sources.close()
	n.owners.Close()
	if n.kernelLog != nil {
		n.kernelLog.Close()
	}
	n.saveState()
}

// tick measures and publishes once. If no GPU answered, it returns why.
func (n *node) tick(ctx context.Context) error {
	read := n.sources.read(ctx, time.Now())
	if ctx.Err() != nil {
		return nil // the reading was cut short, so its silent cards must not be reported as lost
	}
	now := time.Now()
	at, span := n.schedule.stamp(now)

	// A change of health has the time of the measurement that shows it.
	log, kills := n.pollKernelLog(now)
	cards := n.tracker.Complete(read.Cards, n.surveyor.survey(now, read, log))
	reports := n.tracker.Reports(n.Node, now, n.xidWindow(), cards, log, read.XIDs)
	statuses, changes := n.tracker.Observe(at, cards)
	killed := n.newsOfKills(kills, now)
	view := n.owners.Resolve(ctx, now, cardsOf(statuses))

	// The state is saved before the faults go out, so that after a restart an XID gets the same time again.
	n.saveState()
	faults := append(reports, changes...)
	for _, fault := range faults {
		n.publishFault(fault, view)
	}
	n.publishJobs(slices.Concat(killed, view.News))

	var measurement *events.Measurement
	if len(statuses) > 0 {
		measurement = n.newMeasurement(at, span, statuses, view)
	}
	problem := n.reportProblems(read, cards)
	n.sources.searchForMissing(read, cards)
	n.lastView = view

	// A measurement that comes with a fault is urgent, and waits for no turn.
	if len(faults) == 0 {
		n.schedule.awaitTurn(ctx)
	}
	if measurement != nil {
		n.out.publish(measurement)
	}
	return problem
}

// xidWindow is how far apart NVML and the kernel log may report the same XID.
func (n *node) xidWindow() time.Duration {
	return 10*time.Second + 2*n.Interval
}

func cardsOf(statuses []health.Status) []card.Card {
	cards := make([]card.Card, len(statuses))
	for i, status := range statuses {
		cards[i] = status.Card
	}
	return cards
}

// pollKernelLog returns what the drivers and the OOM killer have logged since the last tick.
func (n *node) pollKernelLog(now time.Time) (ofDrivers, kills []kernlog.Entry) {
	if n.kernelLog == nil {
		return nil, nil
	}
	log, err := n.kernelLog.Poll(now)
	n.logProblem("cannot read the kernel log, so XIDs come from NVML alone, and SXids and AMD's resets go unseen", err)

	for _, entry := range log {
		if entry.Kind == kernlog.OOMKill {
			kills = append(kills, entry)
		}
	}
	return n.ofMeasuredVendors(log), kills
}

// publishFault logs a fault and sends it as an event.
func (n *node) publishFault(fault health.Fault, view owner.View) {
	event := &events.Fault{
		Envelope: n.out.source.Next(events.TypeFault, fault.Time),
		Node:     n.Node,
		Kind:     fault.Kind,
		Class:    fault.Class,
		Code:     fault.Code,
		Workload: n.workloadOf(fault, view),
		Detail:   fault.Detail,
	}
	if fault.ID != "" {
		event.ID = fault.ID
	}
	if fault.Card != "" {
		event.GPUID = new(n.Node + "/" + proc.Text(fault.Card))
	}
	if fault.PID != 0 {
		event.ProcessID = new(int64(fault.PID))
	}

	level := slog.LevelInfo
	if fault.Class == events.ClassHardware {
		level = slog.LevelWarn
	}
	n.Log.Log(context.Background(), level, "fault",
		"gpu", optional.OrZero(event.GPUID), "kind", fault.Kind, "class", fault.Class, "detail", fault.Detail)

	n.out.send(event, metrics.Extras{})
}

// workloadOf returns the workload of the process that a fault names, or nil if that is unknown.
func (n *node) workloadOf(fault health.Fault, view owner.View) *string {
	// The PID in an older line of the log may belong to another process by now.
	if time.Since(fault.Time) >= n.xidWindow() {
		return nil
	}

	// An XID often ends its process, so the last tick's view comes first.
	for _, known := range []owner.View{n.lastView, view} {
		if process := known.Processes[fault.PID]; process != nil {
			return new(process.Workload)
		}
	}
	return nil
}

// newMeasurement makes a tick's measurement, and shows it in the metrics at once.
func (n *node) newMeasurement(at time.Time, span time.Duration, statuses []health.Status, view owner.View) *events.Measurement {
	measurement, extras := record(n.Node, span, statuses, view)
	n.logProblem("leaving out the smallest processes", trim(measurement))

	measurement.Readings = n.host.Read()
	measurement.Envelope = n.out.source.Next(events.TypeMeasurement, at)
	n.out.metrics.Observe(measurement, extras)
	return measurement
}
