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
	nodes   = []string{"a", "gpu.7/é"}
	errLost = errors.New("lost")
)

// flaky is the real store behind a network that loses writes, loses their replies, and delivers some late.
type flaky struct {
	ledger.Store
	w *world
}

func (f flaky) Swap(ctx context.Context, s ledger.Stored) (uint64, error) {
	w := f.w
	w.mu.Lock()
	defer w.mu.Unlock()
	// The fate of a write depends on the seed, the step and the node, and not on the order of goroutines.
	switch fate := rand.New(rand.NewPCG(w.seed+uint64(len(s.Node))<<32, uint64(w.step))).IntN(20); {
	case w.calm || fate > 2:
		return f.Store.Swap(ctx, s)
	case fate == 0:
		_, _ = f.Store.Swap(ctx, s) // the caller never learns how it went
	case fate == 1:
		w.late[s.Node] = s
	}
	w.counts["lost writes"]++
	return 0, errLost
}

// job is a client. It believes what it is told, and uses all of the memory that it is granted.
type job struct {
	grants.Request
	grant    *grants.Grant
	orphaned bool // its renewer was killed, and its process lives on
	exited   bool
}

// world has two replicas that both believe that they lead, which is worse than the lease allows.
type world struct {
	t        *testing.T
	seed     uint64
	rand     *rand.Rand
	bus      *bus.Bus
	store    ledger.Store
	now      time.Time
	replicas [2]*ledger.Ledger
	jobs     []*job
	told     map[string]bool // the grants that a job was told of

	mu     sync.Mutex
	step   int
	calm   bool
	late   map[string]ledger.Stored
	counts map[string]int
}

func TestKillsRestartsAndLostRepliesNeverGrantMoreThanIsFree(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, seed)
			for ; w.step < 2000; w.step++ {
				w.act()
				w.check()
			}
			w.settle()
			t.Log(w.counts)
			for _, happened := range []string{"grants", "conflicts", "lost writes", "lost replies", "restarts", "expired"} {
				require.Positive(t, w.counts[happened], happened)
			}
		})
	}
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{
		t: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 1)), bus: testkit.Bus(t), now: time.Now(),
		told: map[string]bool{}, late: map[string]ledger.Stored{}, counts: map[string]int{},
	}
	var err error
	w.store, err = ledger.OpenBucket(t.Context(), w.bus)
	require.NoError(t, err)
	w.restart(0)
	w.restart(1)
	return w
}

// restart drops a replica with whatever it has not stored or published, as kill -9 does.
func (w *world) restart(i int) {
	l, err := ledger.Open(w.t.Context(), ledger.Config{
		Settings: decide.Settings{HeadroomBytes: headroom, Lease: lease}, Source: events.NewSource("test"),
		Store: flaky{w.store, w}, Publish: w.publish, Now: func() time.Time { return w.now }, Log: slog.New(slog.DiscardHandler),
	})
	require.NoError(w.t, err)
	w.replicas[i] = l
	w.counts["restarts"]++
	w.measure(l)
}

func (w *world) publish(ctx context.Context, batch ...events.Event) error {
	fate := w.rand.IntN(8)
	if fate == 0 && !w.calm {
		return errLost
	}
	if err := w.bus.Publish(ctx, batch...); err != nil || fate > 1 || w.calm {
		return err
	}
	return errLost
}

func (w *world) running() (running []*job) {
	return slices.DeleteFunc(slices.Clone(w.jobs), func(j *job) bool { return j.grant == nil || j.exited })
}

func (w *world) measure(l *ledger.Ledger) {
	for _, node := range nodes {
		m := &events.Measurement{Envelope: events.Envelope{TimeUnixUS: w.now.UnixMicro()}, Node: node, Processes: []events.Process{}}
		for i := range 2 {
			d := events.Device{GPUID: fmt.Sprint(node, "/GPU-", i), MemoryTotalBytes: new(gpuBytes), MemoryUsed: new(events.Bytes(0))}
			for _, j := range w.running() {
				if slices.Contains(j.grant.GPUIDs(), d.GPUID) {
					*d.MemoryUsed += events.Bytes(j.Bytes)
					m.Processes = append(m.Processes, events.Process{GPUID: d.GPUID, GrantID: &j.grant.GrantID, MemoryUsed: new(events.Bytes(j.Bytes))})
				}
			}
			m.Devices = append(m.Devices, d)
		}
		l.Note(func(b *decide.State, now time.Time) { b.Observe(m, now) })
	}
}

// tick is a replica's upkeep. Its errors are the losses that the test causes.
func (w *world) tick(l *ledger.Ledger) {
	w.measure(l)
	l.Note((*decide.State).Sweep)
	_ = l.Tidy(w.t.Context())
	_, _ = l.Flush(w.t.Context())
}

func (w *world) act() {
	w.now = w.now.Add(time.Duration(1+w.rand.IntN(300)) * time.Millisecond)
	which := w.rand.IntN(2)
	switch roll := w.rand.IntN(100); {
	case roll < 2:
		w.restart(which)
	case roll < 4:
		for _, node := range slices.Sorted(maps.Keys(w.late)) {
			_, _ = w.store.Swap(w.t.Context(), w.late[node]) // it lands only if nothing else has
		}
		clear(w.late)
	case roll < 20:
		w.tick(w.replicas[which])
	case len(w.jobs) < 12:
		w.jobs = append(w.jobs, &job{Request: grants.Request{
			RequestID: fmt.Sprint("job-", w.step), UserName: fmt.Sprint("user-", w.rand.IntN(3)), Wait: true,
			Node: append(nodes[:2:2], "")[w.rand.IntN(3)], Bytes: (2 + w.rand.Int64N(6)) * gib, GPUCount: 1 + w.rand.IntN(4)/3,
		}})
	default:
		w.advance(w.jobs[w.rand.IntN(len(w.jobs))], w.replicas[which])
	}
}

func (w *world) advance(j *job, l *ledger.Ledger) {
	done := false
	switch roll := w.rand.IntN(10); {
	case j.grant == nil && roll == 0:
		done = w.rand.IntN(3) == 0 // killed while it waits, perhaps with a grant that it never heard of
	case j.grant == nil:
		if d, ok := call(w, l, (*decide.State).Acquire, j.Request); ok && d.Grant != nil {
			j.grant, w.told[d.Grant.GrantID] = d.Grant, true
			w.counts["grants"]++
		} else if ok {
			done = d.State != grants.Queued
		}
	case j.orphaned:
		done = roll < 3
	case j.exited:
		_, done = call(w, l, (*decide.State).Release, grants.Release{RequestID: j.RequestID})
	case roll == 0:
		j.orphaned = true
	case roll < 6:
		j.exited = true
	default:
		call(w, l, (*decide.State).Renew, grants.Renewal{RequestID: j.RequestID, Resume: j.grant})
	}
	if done {
		w.jobs = slices.DeleteFunc(w.jobs, func(other *job) bool { return other == j })
	}
}

// call reports whether the answer reached the caller.
func call[Args any](w *world, l *ledger.Ledger, method func(*decide.State, Args, time.Time) grants.Decision, args Args) (grants.Decision, bool) {
	d, err := ledger.Decide(w.t.Context(), l, func(b *decide.State, now time.Time) grants.Decision { return method(b, args, now) })
	if errors.Is(err, ledger.ErrConflict) {
		w.counts["conflicts"]++
	}
	if err == nil && w.rand.IntN(6) == 0 {
		w.counts["lost replies"]++
		return d, false
	}
	return d, err == nil
}

func (w *world) entry(node string) (entry decide.Entry) {
	stored, err := w.store.Get(w.t.Context(), node)
	require.NoError(w.t, err)
	if stored.Revision > 0 {
		require.NoError(w.t, json.Unmarshal(stored.Body, &entry))
	}
	return entry
}

// check holds both the ledger and the jobs' own beliefs to each GPU's size.
func (w *world) check() {
	stored, believed := map[string]int64{}, map[string]int64{}
	add := func(sums map[string]int64, g *grants.Grant) {
		for _, id := range g.GPUIDs() {
			sums[id] += g.Bytes
			require.LessOrEqual(w.t, sums[id], gpuBytes-headroom, "step %d on %s", w.step, id)
		}
	}
	for _, node := range nodes {
		for _, c := range w.entry(node).Grants {
			add(stored, &c.Grant)
		}
	}
	for _, j := range w.running() {
		add(believed, j.grant)
	}
}

// settle ends every job without a word. Then nothing may stay reserved, and the stream must tell each grant's beginning and end.
func (w *world) settle() {
	w.calm, w.jobs = true, nil
	w.restart(0)
	for range 6 {
		w.now = w.now.Add(lease + time.Second)
		w.tick(w.replicas[0])
	}
	for _, node := range append(nodes[:2:2], decide.AnyNode) {
		entry := w.entry(node)
		require.Empty(w.t, slices.Concat(entry.Grants, entry.Waiters))
		require.Empty(w.t, entry.Unpublished)
	}
	open := map[string]int{}
	ctx, caughtUp := context.WithTimeout(w.t.Context(), testkit.Patience)
	defer caughtUp()
	w.bus.Follow(ctx, bus.View{Types: []events.Type{events.TypeGrant}, CaughtUp: caughtUp}, func(e events.Event) {
		g := e.(*events.Grant)
		open[g.Node+g.GrantID] += map[string]int{events.GrantGranted: 1, events.GrantReleased: -1, events.GrantExpired: -1}[g.Action]
		if w.counts[g.Action]++; g.Action == events.GrantGranted {
			delete(w.told, g.GrantID)
		}
	})
	require.Empty(w.t, w.told, "grants that the stream does not have")
	for id, unended := range open {
		require.Zero(w.t, unended, id)
	}
}
