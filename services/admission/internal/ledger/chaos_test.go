package ledger_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/admission/internal/decide"
	"github.com/gpuyard/gpuyard/services/admission/internal/ledger"
)

const (
	gib      = int64(1) << 30
	gpuBytes = 12 * gib
	headroom = gib
	lease    = 30 * time.Second
)

var (
	nodes = []string{"a", "gpu.7/é"}
	// entries names everything that the store can hold, which is also all that a request can ask for.
	entries = append(slices.Clone(nodes), decide.AnyNode)

	errLost = errors.New("lost")
)

// flakyStore is the real store behind a network that loses writes, loses their replies, and delivers some late.
type flakyStore struct {
	ledger.Store
	sim *simulation
}

func (f flakyStore) Swap(ctx context.Context, stored ledger.Stored) (uint64, error) {
	s := f.sim
	s.mu.Lock()
	defer s.mu.Unlock()

	// What happens to a write depends on the seed, the step and the node, and not on the order of goroutines.
	random := rand.New(rand.NewPCG(s.seed+uint64(len(stored.Node))<<32, uint64(s.step)))
	roll := random.IntN(20)
	if s.reliable || roll > 2 {
		return f.Store.Swap(ctx, stored)
	}

	switch roll {
	case 0: // The write arrives, and its reply is lost.
		_, _ = f.Store.Swap(ctx, stored)
	case 1: // The write arrives some steps later.
		s.delayed[stored.Node] = stored
	}
	s.counts["lost writes"]++
	return 0, errLost
}

// job is a client. It believes what it is told, and uses all of the memory that it is granted.
type job struct {
	grants.Request
	grant    *grants.Grant
	orphaned bool // its renewer was killed, and its process lives on
	exited   bool // its process has ended, and it has yet to release its grant
}

// simulation has two replicas that both believe that they lead, which is worse than the election allows.
type simulation struct {
	t        *testing.T
	seed     uint64
	rand     *rand.Rand
	bus      *bus.Bus
	store    ledger.Store
	now      time.Time
	replicas [2]*ledger.Ledger
	jobs     []*job
	given    map[string]bool // the ids of the grants that some job was told of

	mu       sync.Mutex // guards what follows against the parallel writes of one Sync
	step     int
	reliable bool                     // no write or event is lost
	delayed  map[string]ledger.Stored // writes that have yet to arrive, by node
	counts   map[string]int           // how often each kind of thing has happened
}

func TestKillsRestartsAndLostRepliesNeverGrantMoreThanIsFree(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := newSimulation(t, seed)
			for ; s.step < 2000; s.step++ {
				s.act()
				s.checkNoGPUIsOverfull()
			}

			s.abandonJobs()
			s.checkLedgerIsEmpty()
			s.checkStreamIsComplete()

			t.Log(s.counts)
			for _, kind := range []string{"grants", "conflicts", "lost writes", "lost replies", "restarts", "expired"} {
				require.Positive(t, s.counts[kind], kind)
			}
		})
	}
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	b := testkit.Bus(t)
	store, err := ledger.OpenBucket(t.Context(), b)
	require.NoError(t, err)

	s := &simulation{
		t:       t,
		seed:    seed,
		rand:    rand.New(rand.NewPCG(seed, 1)),
		bus:     b,
		store:   store,
		now:     time.Now(),
		given:   map[string]bool{},
		delayed: map[string]ledger.Stored{},
		counts:  map[string]int{},
	}
	s.restart(0)
	s.restart(1)
	return s
}

// restart drops a replica with whatever it has not stored or published, as kill -9 does.
func (s *simulation) restart(replica int) {
	l, err := ledger.Open(s.t.Context(), ledger.Config{
		Settings: decide.Settings{HeadroomBytes: headroom, Lease: lease},
		Source:   events.NewSource("test"),
		Store:    flakyStore{Store: s.store, sim: s},
		Publish:  s.publish,
		Now:      func() time.Time { return s.now },
		Log:      slog.New(slog.DiscardHandler),
	})
	require.NoError(s.t, err)

	s.replicas[replica] = l
	s.counts["restarts"]++
	s.measure(l)
}

// publish loses one batch in eight, and the acknowledgement of another.
func (s *simulation) publish(ctx context.Context, batch ...events.Event) error {
	roll := s.rand.IntN(8)
	if roll == 0 && !s.reliable {
		return errLost
	}
	if err := s.bus.Publish(ctx, batch...); err != nil {
		return err
	}
	if roll == 1 && !s.reliable {
		return errLost
	}
	return nil
}

func (s *simulation) runningJobs() []*job {
	return slices.DeleteFunc(slices.Clone(s.jobs), func(j *job) bool { return j.grant == nil || j.exited })
}

// measure shows a replica each node's two GPUs, with a process for each running job.
func (s *simulation) measure(l *ledger.Ledger) {
	for _, node := range nodes {
		m := &events.Measurement{
			Envelope:  events.Envelope{TimeUnixUS: s.now.UnixMicro()},
			Node:      node,
			Processes: []events.Process{},
		}
		for i := range 2 {
			s.addDevice(m, fmt.Sprint(node, "/GPU-", i))
		}
		l.Apply(func(state *decide.State, now time.Time) { state.Observe(m, now) })
	}
}

func (s *simulation) addDevice(m *events.Measurement, gpuID string) {
	var used events.Bytes
	for _, j := range s.runningJobs() {
		if slices.Contains(j.grant.GPUIDs(), gpuID) {
			used += events.Bytes(j.Bytes)
			m.Processes = append(m.Processes, events.Process{
				GPUID:      gpuID,
				GrantID:    &j.grant.GrantID,
				MemoryUsed: new(events.Bytes(j.Bytes)),
			})
		}
	}
	m.Devices = append(m.Devices, events.Device{GPUID: gpuID, MemoryTotalBytes: new(gpuBytes), MemoryUsed: &used})
}

// upkeep does a replica's background work once. Its errors are the losses that the test causes.
func (s *simulation) upkeep(l *ledger.Ledger) {
	s.measure(l)
	l.Apply((*decide.State).Sweep)
	_ = l.Sync(s.t.Context())
	_, _ = l.Flush(s.t.Context())
}

// act moves the clock on, and does one thing at random.
func (s *simulation) act() {
	const maxJobs = 12

	s.now = s.now.Add(time.Duration(1+s.rand.IntN(300)) * time.Millisecond)
	replica := s.rand.IntN(2)
	switch roll := s.rand.IntN(100); {
	case roll < 2:
		s.restart(replica)
	case roll < 4:
		s.deliverDelayedWrites()
	case roll < 20:
		s.upkeep(s.replicas[replica])
	case len(s.jobs) < maxJobs:
		s.addJob()
	default:
		s.advance(s.jobs[s.rand.IntN(len(s.jobs))], s.replicas[replica])
	}
}

// deliverDelayedWrites sends the writes that were held up. Each lands only if its entry has not changed since.
func (s *simulation) deliverDelayedWrites() {
	for _, node := range slices.Sorted(maps.Keys(s.delayed)) {
		_, _ = s.store.Swap(s.t.Context(), s.delayed[node])
	}
	clear(s.delayed)
}

func (s *simulation) addJob() {
	s.jobs = append(s.jobs, &job{Request: grants.Request{
		RequestID: fmt.Sprint("job-", s.step),
		UserName:  fmt.Sprint("user-", s.rand.IntN(3)),
		Wait:      true,
		Node:      entries[s.rand.IntN(len(entries))],
		Bytes:     (2 + s.rand.Int64N(6)) * gib,
		GPUCount:  1 + s.rand.IntN(4)/3, // two for one job in four
	}})
}

// advance takes a job one random step through its life: it asks, renews, exits or is orphaned, and releases.
func (s *simulation) advance(j *job, l *ledger.Ledger) {
	gone := false
	switch roll := s.rand.IntN(10); {
	case j.grant == nil && roll == 0:
		gone = s.rand.IntN(3) == 0 // It is killed while it waits, perhaps with a grant that it never heard of.
	case j.grant == nil:
		gone = s.ask(j, l)
	case j.orphaned:
		gone = roll < 3
	case j.exited:
		_, gone = call(s, l, (*decide.State).Release, grants.Release{RequestID: j.RequestID})
	case roll == 0:
		j.orphaned = true
	case roll < 6:
		j.exited = true
	default:
		call(s, l, (*decide.State).Renew, grants.Renewal{RequestID: j.RequestID, Resume: j.grant})
	}

	if gone {
		s.jobs = slices.DeleteFunc(s.jobs, func(other *job) bool { return other == j })
	}
}

// ask sends a job's request, and reports whether it was refused.
func (s *simulation) ask(j *job, l *ledger.Ledger) (refused bool) {
	d, answered := call(s, l, (*decide.State).Acquire, j.Request)
	if !answered {
		return false
	}
	if d.Grant == nil {
		return d.State != grants.Queued
	}

	j.grant = d.Grant
	s.given[d.Grant.GrantID] = true
	s.counts["grants"]++
	return false
}

// call sends a request to a replica, and reports whether the answer reached the caller.
func call[Args any](
	s *simulation, l *ledger.Ledger, method func(*decide.State, Args, time.Time) grants.Decision, args Args,
) (d grants.Decision, answered bool) {
	d, err := ledger.Decide(s.t.Context(), l, func(state *decide.State, now time.Time) grants.Decision {
		return method(state, args, now)
	})
	if errors.Is(err, ledger.ErrConflict) {
		s.counts["conflicts"]++
	}

	if err == nil && s.rand.IntN(6) == 0 {
		s.counts["lost replies"]++
		return d, false
	}
	return d, err == nil
}

func (s *simulation) storedEntry(node string) (entry decide.Entry) {
	stored, err := s.store.Get(s.t.Context(), node)
	require.NoError(s.t, err)
	if stored.Revision > 0 {
		require.NoError(s.t, json.Unmarshal(stored.Body, &entry))
	}
	return entry
}

// checkNoGPUIsOverfull checks both the stored grants, and those that running jobs believe that they have.
func (s *simulation) checkNoGPUIsOverfull() {
	add := func(bytesByGPU map[string]int64, g *grants.Grant) {
		for _, id := range g.GPUIDs() {
			bytesByGPU[id] += g.Bytes
			require.LessOrEqual(s.t, bytesByGPU[id], gpuBytes-headroom, "step %d on %s", s.step, id)
		}
	}

	stored := map[string]int64{}
	for _, node := range nodes {
		for _, c := range s.storedEntry(node).Grants {
			add(stored, &c.Grant)
		}
	}

	believed := map[string]int64{}
	for _, j := range s.runningJobs() {
		add(believed, j.grant)
	}
}

// abandonJobs ends every job without a release, mends the network, and lets all leases run out.
func (s *simulation) abandonJobs() {
	s.jobs = nil
	s.reliable = true
	s.restart(0)
	for range 6 {
		s.now = s.now.Add(lease + time.Second)
		s.upkeep(s.replicas[0])
	}
}

func (s *simulation) checkLedgerIsEmpty() {
	for _, node := range entries {
		entry := s.storedEntry(node)
		require.Empty(s.t, slices.Concat(entry.Grants, entry.Waiters))
		require.Empty(s.t, entry.Unpublished)
	}
}

// checkStreamIsComplete checks that the stream has the beginning and the end of every grant.
func (s *simulation) checkStreamIsComplete() {
	ctx, stop := context.WithTimeout(s.t.Context(), testkit.Patience)
	defer stop()

	open := map[string]int{} // beginnings less ends, by node and grant
	s.bus.Follow(ctx, bus.View{Types: []events.Type{events.TypeGrant}, CaughtUp: stop}, func(e events.Event) {
		g := e.(*events.Grant)
		s.counts[g.Action]++
		switch g.Action {
		case events.GrantGranted:
			open[g.Node+g.GrantID]++
			delete(s.given, g.GrantID)
		case events.GrantReleased, events.GrantExpired:
			open[g.Node+g.GrantID]--
		}
	})

	require.Empty(s.t, s.given, "grants that the stream does not have")
	for id, unended := range open {
		require.Zero(s.t, unended, id)
	}
}
