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
	// The load simulates the nodes load-0 to load-9, each with loadGPUs GPUs of gpuBytes.
	loadNodes = 10
	loadGPUs  = 4
	gpuBytes  = 24 << 30
	// loadPeriod is how often each part of the load acts.
	loadPeriod = 200 * time.Millisecond

	// competingUsers is how many users keep asking for memory on sharedGPU.
	competingUsers = 6
	sharedGPU      = "load-1/index-0"
)

// tick identifies one of the load's measurements in SQL.
type tick struct {
	Node   string
	UnixUS int64
}

// load is the work that goes on through every fault, and what its clients saw of it.
type load struct {
	*machine

	// These connect to NATS, each in the role of its name. The operator uses the admin's connection.
	producer *bus.Bus
	admin    *bus.Bus
	user     *client.Client
	operator *client.Client

	source *events.Source
	skew   atomic.Int64 // how far the clock of load-0 is ahead, in nanoseconds

	// mu guards the fields below while the load runs.
	mu             sync.Mutex
	acknowledged   map[tick]time.Time // the measurements that NATS took, and when each was first sent
	heldBytes      int64              // how much of sharedGPU the competing users hold
	peakBytes      int64              // the most that they have held
	grantIDs       []string           // the grants that they got
	jobSucceeded   map[string]bool    // for each job, whether `gpuyard run` succeeded
	servedRequests int
	failedRequests []error
}

// newLoad connects the load's clients. It does not start them.
func (m *machine) newLoad(t *testing.T) *load {
	admin := m.connect(t, access.Admin)
	return &load{
		machine:      m,
		producer:     m.connect(t, access.Producer),
		admin:        admin,
		user:         client.Over(m.connect(t, access.User), testkit.Log(t)),
		operator:     client.Over(admin, testkit.Log(t)),
		source:       events.NewSource("chaos"),
		acknowledged: map[tick]time.Time{},
		jobSucceeded: map[string]bool{},
	}
}

// locked runs a change to what the clients saw, under the lock.
func (l *load) locked(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

// repeat runs each step once a period, in a goroutine of its own, until stop is called. stop lets the steps that have
// begun finish.
func repeat(t *testing.T, period time.Duration, steps ...func(context.Context)) (stop func()) {
	repeating, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for _, step := range steps {
		running.Go(func() {
			retry.Every(repeating, period, func() { step(t.Context()) })
		})
	}
	t.Cleanup(running.Wait)

	return func() {
		cancel()
		running.Wait()
	}
}

// clients returns the steps of everyone who uses the stack, for repeat.
func (l *load) clients() []func(context.Context) {
	steps := []func(context.Context){l.sendRequest, l.runJob, l.moveJob}
	for i := range competingUsers {
		user := fmt.Sprint("user-", i)
		random := rand.New(rand.NewPCG(*seed, uint64(i)))
		steps = append(steps, func(ctx context.Context) { l.holdSharedGPU(ctx, user, random) })
	}
	return steps
}

// measurement returns a simulated measurement of a node whose GPUs are healthy, half busy and empty.
func (l *load) measurement(node string, at time.Time) events.Event {
	m := &events.Measurement{Envelope: l.source.Next(events.TypeMeasurement, at), Node: node}
	m.Simulated = true

	for index := range int64(loadGPUs) {
		identifier := fmt.Sprint("index-", index)
		m.Devices = append(m.Devices, events.Device{
			Vendor:             events.VendorNVIDIA,
			DeviceIdentifier:   identifier,
			DeviceIndex:        &index,
			GPUID:              node + "/" + identifier,
			Name:               new("load"),
			MemoryUsed:         new(events.Bytes(0)),
			MemoryTotalBytes:   new(int64(gpuBytes)),
			ComputeUtilization: new(events.Percent(50)),
			Health:             new(events.HealthOK),
			IntervalMS:         new(int64(1000)),
		})
	}
	return m
}

// publishMeasurements publishes one measurement of every node. The clock of load-0 is off by skew. That of one further
// node, "ahead", is always an hour ahead.
func (l *load) publishMeasurements(ctx context.Context) {
	now := time.Now()
	batch := []events.Event{
		l.measurement("load-0", now.Add(time.Duration(l.skew.Load()))),
		l.measurement("ahead", now.Add(time.Hour)),
	}
	for node := 1; node < loadNodes; node++ {
		batch = append(batch, l.measurement(fmt.Sprint("load-", node), now))
	}

	l.publish(ctx, batch)
}

// publish sends measurements, and notes them as acknowledged. After any error it sends all of them again, as a spool does.
func (l *load) publish(ctx context.Context, batch []events.Event) {
	sent := time.Now()
	send := func() error { return l.producer.Publish(ctx, batch...) }
	if err := retry.Until(ctx, send, nil); err != nil {
		return
	}

	l.locked(func() {
		for _, event := range batch {
			key := tick{Node: event.(*events.Measurement).Node, UnixUS: event.Head().TimeUnixUS}
			l.acknowledged[key] = sent
		}
	})
}

// holdSharedGPU waits for 4 to 12 GiB of sharedGPU, and holds that briefly. On average the competing users together ask
// for twice what the GPU has.
func (l *load) holdSharedGPU(ctx context.Context, user string, random *rand.Rand) {
	size := (4 + random.Int64N(9)) << 30
	holdFor := time.Duration(200+random.IntN(1500)) * time.Millisecond
	request := grants.Request{
		UserName:       user,
		GPUIDs:         []string{sharedGPU},
		Bytes:          size,
		Wait:           true,
		AllowSimulated: true,
		LeaseMS:        60_000,
	}

	waitCtx, cancel := context.WithTimeout(ctx, 30*time.Second)
	lease, err := l.user.Acquire(waitCtx, request, nil)
	cancel()
	if err != nil {
		return
	}

	l.locked(func() {
		l.heldBytes += size
		l.peakBytes = max(l.peakBytes, l.heldBytes)
		l.grantIDs = append(l.grantIDs, lease.Grant().GrantID)
	})
	retry.Sleep(ctx, holdFor)

	l.locked(func() { l.heldBytes -= size })
	_ = lease.Release(ctx) // It retries until ctx ends, and checkGrants finds a grant that was not released.
}

// sendRequest asks for a completion. It tries the second router only if the first gives no answer at all, as a load
// balancer would.
func (l *load) sendRequest(ctx context.Context) {
	status, body, err := l.complete(ctx, "ROUTER", "chaos")
	if err != nil {
		status, body, err = l.complete(ctx, "ROUTER_2", "chaos")
	}

	l.locked(func() {
		if err == nil && status == http.StatusOK {
			l.servedRequests++
		} else if ctx.Err() == nil {
			failure := fmt.Errorf("%s: status %d, %s: %w", time.Now().Format(time.TimeOnly), status, body, err)
			l.failedRequests = append(l.failedRequests, failure)
		}
	})
}

// runJob runs a job of two seconds on the machine, under a name of its own.
func (l *load) runJob(context.Context) {
	name := "job-" + events.NewID()
	err := l.shell("ada", "gpuyard run --memory 2GiB --wait 20s -- job "+name+" 2 >>/tmp/jobs.log 2>&1").Run()
	l.locked(func() { l.jobSucceeded[name] = err == nil })
}

// moveJob makes the movable job move, by draining its GPU until it has left.
func (l *load) moveJob(ctx context.Context) {
	from := l.movableJobGPU()
	if from == "" {
		return
	}

	drain := grants.DrainRequest{GPU: machineName + "/" + from, UserName: "chaos"}
	if _, err := l.operator.Drain(ctx, drain); err == nil {
		l.awaitMove(ctx, from)
	}
	_, _ = l.operator.Undrain(ctx, drain) // It retries until ctx ends.
}

// awaitMove waits until the movable job has left a GPU. It gives up after a while, since a fault may prevent the move.
func (l *load) awaitMove(ctx context.Context, from string) {
	deadline := time.Now().Add(20 * time.Second)
	for l.movableJobGPU() == from && time.Now().Before(deadline) {
		if !retry.Sleep(ctx, time.Second) {
			return
		}
	}
}

// movableJobGPU returns the GPU on which the movable job last started, or "" if it has not started yet.
func (l *load) movableJobGPU() string {
	line, _ := l.shell("ada", "grep '^mover ' /tmp/starts | tail -n 1").Output()
	return strings.TrimPrefix(strings.TrimSpace(string(line)), "mover ")
}
