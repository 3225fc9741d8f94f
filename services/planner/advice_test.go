package planner

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
	"github.com/gpuyard/gpuyard/services/planner/internal/moves"
)

const gpusPerNode = 4

// loads gives each workload's utilisation, for each GPU of the fleet.
type loads []map[string]float64

// adviser is a planner without --execute, whose trends, rounds and clock the test drives.
type adviser struct {
	*leader
	t     *testing.T
	term  uint64
	now   time.Time
	given int // how many moves it has advised
}

func newAdviser(t *testing.T) *adviser {
	t.Parallel()
	a := &adviser{t: t, now: time.Unix(1_800_000_000, 0)}
	b := testkit.Bus(t)

	terms := make(chan uint64, 1)
	stop := testkit.Go(t, func(ctx context.Context) error {
		return b.Lead(ctx, serviceName, func(ctx context.Context, term uint64) error {
			terms <- term
			<-ctx.Done()
			return nil
		})
	})
	a.term = testkit.Receive(t, terms)
	stop()

	a.start(b)
	return a
}

// start replaces the planner by one that knows only the stored moves.
func (a *adviser) start(b *bus.Bus) {
	var err error
	a.leader, err = newService(Config{Bus: b, Log: testkit.Log(a.t)}).takeOver(a.t.Context(), a.term)
	require.NoError(a.t, err)
	a.tookOver = a.now
}

// pass lets windows go by, with a round in each.
func (a *adviser) pass(windows int, gpus loads) {
	for range windows {
		a.now = a.now.Add(time.Minute)
		var listing grants.Listing
		for i, node := range slices.Collect(slices.Chunk(gpus, gpusPerNode)) {
			trend, rooms := describeNode(fmt.Sprint("n", i), node, a.now)
			a.view.observe(trend, a.now)
			listing.Rooms = append(listing.Rooms, rooms...)
		}

		require.NoError(a.t, a.advanceMoves(a.t.Context(), a.now))
		require.NoError(a.t, a.reviewAdvice(a.t.Context(), listing, a.now))
		a.advise(listing)
	}
}

func (a *adviser) advise(listing grants.Listing) {
	round := decide.Round{Now: a.now, Ledger: listing, Advice: true}
	for r := range a.store.All {
		round.Moves = append(round.Moves, r.Past())
	}

	for group := range groups(a.view.fleet.Plan(round).Moves) {
		for _, r := range a.newRecords(group, a.now) {
			require.NoError(a.t, a.step(a.t.Context(), r, events.StepProposed, "", a.now))
			a.given++
		}
	}
}

func describeNode(node string, gpus loads, now time.Time) (*events.Trend, []grants.Room) {
	const gib = int64(1 << 30)
	trend := &events.Trend{Node: node, WindowMS: time.Minute.Milliseconds()}
	trend.TimeUnixUS = now.UnixMicro()
	var rooms []grants.Room

	for i, workloads := range gpus {
		add := func(workload *string, percent float64, bytes int64) {
			trend.Series = append(trend.Series, events.TrendSeries{
				GPUID:            fmt.Sprint(node, "/", i),
				Workload:         workload,
				Health:           new(events.HealthOK),
				Coverage:         1,
				MeanPercent:      &percent,
				MemoryUsedBytes:  &bytes,
				MemoryPeakBytes:  &bytes,
				MemoryTotalBytes: new(80 * gib),
			})
		}

		var sum float64
		for _, percent := range workloads {
			sum += percent
		}
		add(nil, sum, int64(len(workloads))*gib)
		for name, percent := range workloads {
			add(new("docker:u/"+name), percent, gib)
		}
		rooms = append(rooms, grants.Room{GPUID: fmt.Sprint(node, "/", i), FreeBytes: new(70 * gib)})
	}
	return trend, rooms
}

// standing returns the open advice.
func (a *adviser) standing() (open []moves.Record) {
	for r := range a.store.All {
		if r.Open() {
			open = append(open, *r)
		}
	}
	return open
}

// firstAdvice lets windows go by until there is one piece of advice, and returns it.
func (a *adviser) firstAdvice(gpus loads) moves.Record {
	a.pass(10, gpus)
	require.Len(a.t, a.standing(), 1)
	return a.standing()[0]
}

func TestAdviceStandsWhicheverOfLikeWorkloadsAndTargetsIsAhead(t *testing.T) {
	a := newAdviser(t)
	first := a.firstAdvice(loads{{"a": 49, "b": 51}, {"c": 20}, {"d": 30}})

	a.pass(100, loads{{"a": 51, "b": 49}, {"c": 22}, {"d": 10}})
	assert.Equal(t, []moves.Record{first}, a.standing())
}

func TestAdviceOutlastsARestartOfEverything(t *testing.T) {
	a := newAdviser(t)
	overloaded := loads{{"a": 50, "b": 50}, {}}
	first := a.firstAdvice(overloaded)

	a.now = a.now.Add(time.Hour)
	a.start(a.Bus)
	require.NoError(t, a.advanceMoves(t.Context(), a.now), "no trend has come yet")
	a.pass(30, overloaded)

	require.Len(t, a.standing(), 1)
	assert.Equal(t, first.Migration, a.standing()[0].Migration)
}

func TestEachOfManyPiecesOfAdviceStands(t *testing.T) {
	a := newAdviser(t)
	var gpus loads
	for i := range 2*reviewsPerRound + 1 {
		gpus = append(gpus, map[string]float64{fmt.Sprint("a", i): 50, fmt.Sprint("b", i): 50}, nil)
	}
	a.pass(10, gpus)
	given := a.standing()
	require.Len(t, given, len(gpus)/2)

	a.pass(60, gpus)
	assert.Equal(t, given, a.standing())

	gpus[len(gpus)-2] = nil
	a.pass(2*adviceWindows, gpus)
	assert.Len(t, a.standing(), len(given)-1, "the last one has its turn too")
}

func TestAdviceEndsOnceItNoLongerHolds(t *testing.T) {
	for name, later := range map[string]loads{
		"the load has gone":     {{"a": 5, "b": 5}, {}, {"c": 10}},
		"its workload has gone": {{"x": 50, "y": 50}, {}, {"c": 10}},
		"its target is busy":    {{"a": 50, "b": 50}, {"x": 80}, {"c": 10}},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAdviser(t)
			a.Settings.MaxFleetMigrations = 1 // so no other advice can take its place first
			a.view = newView(*a.Settings)
			first := a.firstAdvice(loads{{"a": 50, "b": 50}, {}, {"c": 10}})
			require.Equal(t, "n0/1", first.Migration.ToGPUID)

			a.pass(adviceWindows-1, later)
			assert.Contains(t, a.standing(), first, "a lull ends nothing")

			a.pass(4*adviceWindows, later)
			ended, _ := a.store.Get(first.Migration.MigrationID)
			assert.Equal(t, events.StepExpired, ended.Migration.Step)
		})
	}
}

func TestAdviceToConsolidateStandsUnderNoise(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			a := newAdviser(t)
			a.Settings.Consolidate = true
			a.view = newView(*a.Settings)

			random := rand.New(rand.NewPCG(seed, 0))
			means := make([]float64, 6*gpusPerNode)
			for i := range means {
				means[i] = 3 + 15*random.Float64()
			}
			passNoisily := func(windows int) {
				for range windows {
					gpus := make(loads, len(means))
					for i, mean := range means {
						gpus[i] = map[string]float64{fmt.Sprint("w", i): mean * (0.7 + 0.6*random.Float64())}
					}
					a.pass(1, gpus)
				}
			}

			passNoisily(20)
			given := a.given
			require.NotZero(t, given)

			passNoisily(200)
			assert.Equal(t, given, a.given)
		})
	}
}
