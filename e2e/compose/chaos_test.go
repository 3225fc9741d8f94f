package compose_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/moveapi"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

// fault breaks one thing. Every probe in survives must pass while it is broken, and all of them once it is healed.
type fault struct {
	name     string
	strike   func(t *testing.T) (heal func())
	survives []probe
}

type probe func(t *testing.T)

// chaos is the load, and what the faults did to it on purpose.
type chaos struct {
	*load
	floodFrom, floodUntil time.Time
	dropped               uint64 // the most events that the full stream can have dropped unrecorded
}

func (s *stack) testChaos(t *testing.T, m *machine) {
	c := &chaos{load: m.newLoad(t)}
	m.as(t, "ada", "gpuyard run --memory 2GiB --movable --probation 1s --grace 2s -- job mover 3600 >>/tmp/mover.log 2>&1 &")
	stopMeasuring, stopClients := repeat(t, loadPeriod, c.measure), repeat(t, loadPeriod, c.clients()...)
	await(t, c.everything())

	faults := c.faults()
	rand.New(rand.NewPCG(*seed, 0)).Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for _, f := range faults {
		c.inflict(t, f)
	}

	stopClients()
	t.Run("a wrong clock gets no grant and spoils no other", c.checkClocks)
	stopMeasuring()
	t.Run("every acknowledged event is stored once, or its loss is reported", c.checkEvents)
	t.Run("no byte was granted twice", c.checkGrants)
	t.Run("no job ran twice", c.checkJobs)
	t.Run("the router kept serving", c.checkRouter)
	t.Run("every container is healthy again", s.awaitHealth)
}

func (c *chaos) inflict(t *testing.T, f fault) {
	hold := 2 * time.Second
	if *full {
		hold = 20 * time.Second // longer than a leader's lease, and than a client takes to notice silence
	}
	t.Logf("%s %s", time.Now().UTC().Format(time.TimeOnly), f.name)
	heal := f.strike(t)
	struck := time.Now()
	await(t, f.survives)
	survived := time.Since(struck)
	time.Sleep(hold - survived)
	heal()
	healed := time.Now()
	await(t, c.everything())
	t.Logf("    what must survive worked after %.1f s; everything worked %.1f s after the repair", survived.Seconds(), time.Since(healed).Seconds())
}

func await(t *testing.T, probes []probe) {
	for _, p := range probes {
		p(t)
	}
}

func (c *chaos) control() []probe    { return []probe{c.grants("load-2"), c.plans} }
func (c *chaos) everything() []probe { return append(c.control(), c.records, c.trends("load-2")) }

func (c *chaos) faults() []fault {
	var every []string
	for _, service := range []string{"recorder", "trends", "admission", "planner"} {
		every = append(every, c.container(service, 1), c.container(service, 2))
	}
	faults := []fault{
		{"kill every service at once, but for one router", c.kill(append(every, c.container("router", 1), c.container("console", 1), c.container("producer", 1))...), nil},
		{"kill the NATS leader", c.onLeader(c.kill), c.everything()},
		{"kill PostgreSQL", c.kill(c.container("postgres", 1)), c.control()},
		{"cut a GPU machine off, and kill its producer meanwhile", c.cutOffMachine, nil},
		{"fill the stream while the recorders are down", c.fillStream, nil},
		{"put a producer's clock ten minutes ahead", c.skewClock(10 * time.Minute), c.everything()},
	}
	if !*full {
		return faults
	}
	for _, name := range append(every, c.container("router", 1), c.container("router-2", 1), c.container("console-2", 1)) {
		faults = append(faults, fault{"kill " + name[len(c.project)+1:], c.kill(name), c.everything()})
	}
	return append(faults,
		fault{"cut the NATS leader off", c.onLeader(c.cutOff), c.everything()},
		fault{"kill every NATS server", c.kill(c.container("nats", 1), c.container("nats-2", 1), c.container("nats-3", 1)), nil},
		fault{"put a producer's clock ten minutes behind", c.skewClock(-10 * time.Minute), c.everything()},
	)
}

func (c *chaos) kill(containers ...string) func(*testing.T) func() {
	return func(t *testing.T) func() {
		docker(t, append([]string{"kill"}, containers...)...)
		return func() { docker(t, append([]string{"start"}, containers...)...) }
	}
}

// cutOff takes a container's network away, so that its peers hear nothing, not even a reset.
func (c *chaos) cutOff(containers ...string) func(*testing.T) func() {
	return func(t *testing.T) func() {
		name := containers[0]
		alias := docker(t, "inspect", "--format", `{{or (index .Config.Labels "com.docker.compose.service") .Config.Hostname}}`, name)
		docker(t, "network", "disconnect", c.network(), name)
		return func() { docker(t, "network", "connect", "--alias", alias, c.network(), name) }
	}
}

// onLeader strikes the server that leads the measurements' stream, once all three have caught up.
func (c *chaos) onLeader(strike func(...string) func(*testing.T) func()) func(*testing.T) func() {
	return func(t *testing.T) func() { return strike(c.container(c.measurements(t).Cluster.Leader, 1))(t) }
}

func (c *chaos) measurements(t *testing.T) (info *jetstream.StreamInfo) {
	testkit.Await(t, func() error {
		stream, err := within(t.Context(), 2*time.Second, func(ctx context.Context) (jetstream.Stream, error) {
			return c.admin.JetStream().Stream(ctx, string(bus.Measurements))
		})
		if err != nil {
			return err
		}
		info = stream.CachedInfo()
		if len(info.Cluster.Replicas) != 2 || slices.ContainsFunc(info.Cluster.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current }) {
			return errors.New("the stream has not three current copies")
		}
		return nil
	})
	return info
}

// cutOffMachine also checks that the machine's spool leaves no hole in its samples but for the producer's restart.
func (c *chaos) cutOffMachine(t *testing.T) func() {
	from := time.Now()
	reconnect := c.cutOff(c.name)(t)
	return func() {
		until := time.Now()
		c.as(t, "root", "pid=$(</tmp/producer.pid); kill -9 $pid; while kill -0 $pid 2>/dev/null; do sleep 0.1; done")
		c.startProducer(t)
		reconnect()
		const samples = "SELECT count(DISTINCT time) >= $4 FROM gpuyard.gpu_samples WHERE node = $1 AND time BETWEEN $2 AND $3"
		testkit.AwaitValue(t, true, c.database, samples, machineName, from, until, int(until.Sub(from)/(500*time.Millisecond))*3/4)
		testkit.AwaitValue(t, true, c.database, samples, machineName, until, until.Add(time.Hour), 1)
	}
}

func (c *chaos) fillStream(t *testing.T) func() {
	const room = 500
	c.floodFrom = time.Now()
	before := c.measurements(t)
	c.awaitRecorded(t, before.State.LastSeq)
	restart := c.kill(c.container("recorder", 1), c.container("recorder", 2))(t)
	c.limit(t, before.Config, room)
	var flood []events.Event
	for i := range 3 * room {
		flood = append(flood, c.measurement("flood", c.floodFrom.Add(time.Duration(i)*time.Microsecond)))
	}
	c.publish(t.Context(), flood)
	return func() {
		restart()
		c.records(t)
		assert.EqualValues(t, room, c.measurements(t).Config.MaxMsgs, "an operator's limit must stay")
		c.limit(t, before.Config, -1)
		c.floodUntil, c.dropped = time.Now(), c.measurements(t).State.FirstSeq-1-before.State.LastSeq
		if *full {
			// Killing every NATS server can bring dropped events back from disk, and no loss would be left to check.
			testkit.AwaitValue(t, true, c.database, "SELECT count(*) > 0 FROM gpuyard.gaps")
		}
	}
}

func (c *chaos) limit(t *testing.T, config jetstream.StreamConfig, events int64) {
	config.MaxMsgs = events
	testkit.Await(t, func() error { _, err := c.admin.JetStream().UpdateStream(t.Context(), config); return err })
}

func (c *chaos) awaitRecorded(t *testing.T, sequence uint64) {
	testkit.Await(t, func() error {
		recorder, err := c.admin.JetStream().Consumer(t.Context(), string(bus.Measurements), bus.RecorderConsumer)
		if err == nil && recorder.CachedInfo().AckFloor.Stream < sequence {
			err = fmt.Errorf("the recorders are at %d of %d", recorder.CachedInfo().AckFloor.Stream, sequence)
		}
		return err
	})
}

func (c *chaos) skewClock(by time.Duration) func(*testing.T) func() {
	return func(*testing.T) func() {
		c.skew.Store(int64(by))
		return func() { c.skew.Store(0) }
	}
}

// records waits until a measurement that is made from now on is in SQL.
func (c *chaos) records(t *testing.T) {
	testkit.AwaitValue(t, 1, c.database, "SELECT 1") // recovery from a crash is slow on a busy machine, and gets its own patience
	testkit.AwaitValue(t, true, c.database, "SELECT EXISTS (SELECT FROM gpuyard.gpu_samples WHERE gpu_id = 'load-2/index-0' AND time > $1)", time.Now())
}

func (c *chaos) trends(node string) probe {
	return func(t *testing.T) {
		testkit.AwaitValue(t, true, c.database,
			"SELECT EXISTS (SELECT FROM gpuyard.trends WHERE node = $1 AND time BETWEEN $2 AND now())", node, time.Now())
	}
}

func (c *chaos) plans(t *testing.T) {
	testkit.Await(t, func() error {
		_, err := within(t.Context(), 2*time.Second, func(ctx context.Context) (moveapi.Listing, error) {
			return bus.Request[moveapi.Listing](ctx, c.admin, moveapi.CallList, moveapi.Filter{Node: machineName})
		})
		return err
	})
}

func (c *chaos) acquire(t *testing.T, node string) (*client.Lease, error) {
	return within(t.Context(), testkit.Patience, func(ctx context.Context) (*client.Lease, error) {
		return c.user.Acquire(ctx, grants.Request{UserName: "probe", Node: node, Bytes: 1 << 20, AllowSimulated: true}, nil)
	})
}

func (c *chaos) grants(node string) probe {
	return func(t *testing.T) {
		var lease *client.Lease
		testkit.Await(t, func() (err error) { lease, err = c.acquire(t, node); return err })
		require.NoError(t, lease.Release(t.Context()))
	}
}
