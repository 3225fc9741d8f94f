package compose_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	loadNodes   = 10
	loadGPUs    = 4
	loadPeriod  = 200 * time.Millisecond
	gpuBytes    = 24 << 30
	contestants = 6
	// contested is the one GPU that all of them ask for.
	contested = "load-1/index-0"
)

// tick identifies one of the load's events in SQL.
type tick struct {
	Node   string
	UnixUS int64
}

// load is the work that goes on through every fault, and what its clients saw of it.
type load struct {
	*machine
	producer, admin *bus.Bus
	user, operator  *client.Client
	source          *events.Source
	skew            atomic.Int64 // of load-0's clock, in nanoseconds

	mu           sync.Mutex
	acknowledged map[tick]time.Time // when each was first sent
	held, peak   int64              // bytes of the contested GPU
	grantIDs     []string
	jobs         map[string]bool // whether `run` said that it ran
	served       int
	unserved     []error
}

func (m *machine) newLoad(t *testing.T) *load {
	admin := m.connect(t, access.Admin)
	return &load{
		machine: m, producer: m.connect(t, access.Producer), admin: admin, source: events.NewSource("chaos"),
		user: client.Over(m.connect(t, access.User), testkit.Log(t)), operator: client.Over(admin, testkit.Log(t)),
		acknowledged: map[tick]time.Time{}, jobs: map[string]bool{},
	}
}

func (l *load) note(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

// repeat runs each step over and over, until stop is called. stop lets the steps that have begun finish.
func repeat(t *testing.T, pause time.Duration, steps ...func(context.Context)) (stop func()) {
	going, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for _, step := range steps {
		running.Go(func() { retry.Every(going, pause, func() { step(t.Context()) }) })
	}
	t.Cleanup(running.Wait)
	return func() { cancel(); running.Wait() }
}

func (l *load) clients() []func(context.Context) {
	steps := []func(context.Context){l.request, l.runJob, l.moveJob}
	for i := range contestants {
		random := rand.New(rand.NewPCG(*seed, uint64(i)))
		steps = append(steps, func(ctx context.Context) { l.contest(ctx, fmt.Sprint("user-", i), random) })
	}
	return steps
}

func (l *load) measurement(node string, at time.Time) events.Event {
	m := &events.Measurement{Envelope: l.source.Next(events.TypeMeasurement, at), Node: node}
	m.Simulated = true
	for i := range int64(loadGPUs) {
		name := fmt.Sprint("index-", i)
		m.Devices = append(m.Devices, events.Device{
			Vendor: events.VendorNVIDIA, DeviceIdentifier: name, DeviceIndex: &i, GPUID: node + "/" + name, Name: new("load"),
			MemoryUsed: new(events.Bytes(0)), MemoryTotalBytes: new(int64(gpuBytes)), ComputeUtilization: new(events.Percent(50)),
			Health: new(events.HealthOK), IntervalMS: new(int64(1000)),
		})
	}
	return m
}

// measure publishes a tick of every node. The node "ahead" has never had the right time.
func (l *load) measure(ctx context.Context) {
	now := time.Now()
	batch := []events.Event{l.measurement("load-0", now.Add(time.Duration(l.skew.Load()))), l.measurement("ahead", now.Add(time.Hour))}
	for node := 1; node < loadNodes; node++ {
		batch = append(batch, l.measurement(fmt.Sprint("load-", node), now))
	}
	l.publish(ctx, batch)
}

// publish sends the whole batch again after any error, as a spool does.
func (l *load) publish(ctx context.Context, batch []events.Event) {
	sent := time.Now()
	if retry.Until(ctx, func() error { return l.producer.Publish(ctx, batch...) }, nil) != nil {
		return
	}
	l.note(func() {
		for _, e := range batch {
			l.acknowledged[tick{e.(*events.Measurement).Node, e.Head().TimeUnixUS}] = sent
		}
	})
}

// contest holds part of the contested GPU for a moment. Together the contestants ask for twice what it has.
func (l *load) contest(ctx context.Context, user string, random *rand.Rand) {
	size, hold := (4+random.Int64N(9))<<30, time.Duration(200+random.IntN(1500))*time.Millisecond
	lease, err := within(ctx, 30*time.Second, func(ctx context.Context) (*client.Lease, error) {
		request := grants.Request{UserName: user, GPUIDs: []string{contested}, Bytes: size, Wait: true, AllowSimulated: true, LeaseMS: 60_000}
		return l.user.Acquire(ctx, request, nil)
	})
	if err != nil {
		return
	}
	l.note(func() {
		l.held += size
		l.peak, l.grantIDs = max(l.peak, l.held), append(l.grantIDs, lease.Grant().GrantID)
	})
	retry.Sleep(ctx, hold)
	l.note(func() { l.held -= size })
	_ = lease.Release(ctx) // it tries until ctx ends; the ledger is checked afterwards
}

// request tries the second router only if the first gives no answer at all, as a load balancer would.
func (l *load) request(ctx context.Context) {
	status, body, err := l.complete(ctx, "ROUTER", "chaos")
	if err != nil {
		status, body, err = l.complete(ctx, "ROUTER_2", "chaos")
	}
	l.note(func() {
		if err == nil && status == http.StatusOK {
			l.served++
		} else if ctx.Err() == nil {
			l.unserved = append(l.unserved, fmt.Errorf("%s: status %d, %s: %w", time.Now().Format(time.TimeOnly), status, body, err))
		}
	})
}

func (l *load) runJob(context.Context) {
	name := "job-" + events.NewID()
	err := l.shell("ada", "gpuyard run --memory 2GiB --wait 20s -- job "+name+" 2 >>/tmp/jobs.log 2>&1").Run()
	l.note(func() { l.jobs[name] = err == nil })
}

// moveJob drains the GPU of the movable job, until the job has left it.
func (l *load) moveJob(ctx context.Context) {
	from := l.moverGPU()
	if from == "" {
		return
	}
	drain := grants.DrainRequest{GPU: machineName + "/" + from, UserName: "chaos"}
	if _, err := l.operator.Drain(ctx, drain); err == nil {
		for begun := time.Now(); l.moverGPU() == from && time.Since(begun) < 20*time.Second && retry.Sleep(ctx, time.Second); {
			continue
		}
	}
	_, _ = l.operator.Undrain(ctx, drain) // it tries until ctx ends
}

func (l *load) moverGPU() string {
	line, _ := l.shell("ada", "grep '^mover ' /tmp/starts | tail -n 1").Output() // nothing, until it has started
	return strings.TrimPrefix(strings.TrimSpace(string(line)), "mover ")
}
