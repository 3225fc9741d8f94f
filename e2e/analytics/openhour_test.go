package analytics

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

var openHourSeed = flag.Uint64("open-hour-seed", 1, "the seed of the fleet whose samples arrive out of order")

// A delivery is an event and the time at which it reaches the recorder.
type delivery struct {
	events.Event
	at time.Time
}

// erraticNode returns 100 minutes of a producer whose ticks jitter, go missing and change pace, and whose
// owners come, go and idle. It has two whole GPUs, and a third with a slice.
func erraticNode(random *rand.Rand, node string) (ticks []events.Event) {
	var owners [3]int
	var busy [3]float64
	pace := 20 * time.Second

	for at := minute(0); at.Before(minute(100)); at = at.Add(pace + time.Duration(random.IntN(900))*time.Millisecond) {
		t := newTick(node, at)
		t.gpu("parent", "A100", -1, 9).IntervalMS = new(pace.Milliseconds())
		for g := range owners {
			if random.IntN(20) == 0 {
				owners[g] = random.IntN(4)
				busy[g] = []float64{-1, 0, 0, 3, 70}[random.IntN(5)]
			}
			d := t.gpu(fmt.Sprint(g), "H100", busy[g], 9)
			d.IntervalMS = new(pace.Milliseconds())
			if g == 2 {
				d.ParentGPUID = new(node + "/parent")
				d.MemoryTotalBytes = new(int64(20 * gib))
			}
			for o := range owners[g] {
				percent := min(busy[g], float64(random.IntN(40)-5))
				t.process(fmt.Sprint(g), fmt.Sprint("p:u/", o), "u", "a", percent, 1+random.Int64N(4))
			}
		}

		if random.IntN(40) > 0 {
			ticks = append(ticks, t.Measurement)
		}
		if random.IntN(80) == 0 {
			pace = []time.Duration{10 * time.Second, 20 * time.Second, time.Minute}[random.IntN(3)]
		}
	}
	return ticks
}

// disorderedFleet returns a fleet's events in the order of their arrival. One node keeps time, one has two
// producers, one a slow clock, one a fast clock and one a spool. Any sample may be held up, and grants
// arrive on time or long after.
func disorderedFleet(random *rand.Rand) (all []delivery) {
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	clockErrors := map[string]time.Duration{"slow": 7 * time.Minute, "fast": -9 * time.Minute}
	for _, node := range []string{"steady", "twice", "twice", "slow", "fast", "spool"} {
		for _, e := range erraticNode(random, node) {
			at := e.Head().Time().Add(clockErrors[node])
			if node == "spool" {
				at = at.Truncate(25 * time.Minute).Add(25 * time.Minute)
			} else if random.IntN(200) == 0 {
				at = at.Add(upTo(30 * time.Minute))
			}
			all = append(all, delivery{Event: e, at: at})
		}
	}

	for i := range 6 {
		at := start.Add(upTo(80 * time.Minute))
		gpu := fmt.Sprint([]string{"steady/", "twice/"}[i%2], random.IntN(3))
		for _, action := range []string{events.GrantGranted, events.GrantReleased} {
			step := grant(action, at, gpu, fmt.Sprint("run:u/", i), 4)
			delay := upTo(20*time.Minute) * time.Duration(random.IntN(2)) // none for half of them
			all = append(all, delivery{Event: step, at: at.Add(delay)})
			at = at.Add(upTo(20 * time.Minute))
		}
	}

	slices.SortStableFunc(all, func(x, y delivery) int { return x.at.Compare(y.at) })
	return all
}

// answers asks everything that rollups serve, up to until.
func answers(t *testing.T, db *query.DB, since, until time.Time) map[string][]string {
	all := map[string][]string{
		"gpu_hourly":      rows(t, db, "SELECT * FROM gpuyard.gpu_hourly ORDER BY hour, gpu_id"),
		"workload_hourly": rows(t, db, "SELECT * FROM gpuyard.workload_hourly ORDER BY hour, gpu_id, workload"),
		"series":          rows(t, db, "SELECT * FROM gpuyard.series($1, $2, '1 hour', of_node => 'slow')", since, until),
	}
	options := query.ReportOptions{Since: since, Until: until, IdleFor: 5 * time.Minute}
	for _, name := range []string{"usage", "idle", "coverage"} {
		all[name] = slices.Sorted(slices.Values(report(t, db, name, options)))
	}
	return all
}

func TestAnswersEqualRawOnesWheneverSamplesArriveAndHoursAreRefreshed(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*openHourSeed, 1))
	rolledURL := recordertest.Database(t)
	rawURL := recordertest.Database(t)
	rolled := open(t, rolledURL)
	raw := open(t, rawURL)

	var unstored []events.Event // of the database that is never rolled up
	check := func(since, until time.Time) {
		recordertest.Store(t, rawURL, unstored...)
		unstored = nil
		require.Equal(t, answers(t, raw, since, until), answers(t, rolled, since, until), "from %v to %v", since, until)
	}

	resumed := 0
	waiting := disorderedFleet(random)
	for round := 1; len(waiting) > 0; round++ {
		size := min(1+random.IntN(150), len(waiting))
		now := waiting[size-1].at
		for _, d := range waiting[:size] {
			unstored = append(unstored, d.Event)
		}
		recordertest.Store(t, rolledURL, unstored[len(unstored)-size:]...)
		waiting = waiting[size:]

		if random.IntN(4) > 0 {
			recordertest.RollUpAt(t, rolledURL, now, random.IntN(3) == 0)
		}
		if round%4 == 0 {
			since := minute(-random.IntN(2) * 5)
			until := now.Add(time.Duration(random.IntN(120)-20) * time.Second)
			resumed += testkit.Value[int](t, rolledURL, "SELECT count(*) FROM gpuyard_store.resumed_hours($1, $2)", since, until)
			check(since, until)
		}
	}
	require.Positive(t, resumed, "no report resumed an hour")

	recordertest.RollUp(t, rolledURL)
	check(minute(0), minute(120))
}

// This test changes raw samples without marking their hour, so that an answer shows which of them were read.
func TestOnlyNewSamplesAndLateNodesAreSummed(t *testing.T) {
	t.Parallel()
	url := recordertest.Database(t)
	db := open(t, url)
	store := func(from, to int, nodes ...string) {
		for _, node := range nodes {
			recordertest.Store(t, url, everyMinute(node, from, to, halfBusy)...)
		}
	}
	used := func(until int) []string {
		return report(t, db, "usage", by("node", minutes(0, until)), "node", "gpu_hours", "used_gpu_hours")
	}

	store(0, 1, "fast")
	recordertest.RollUpAt(t, url, minute(-5), true)
	store(0, 30, "a", "b")
	store(0, 15, "slow\x00")
	recordertest.RollUpAt(t, url, minute(30), true)
	// The blocks so far get layouts of their own, in which the utilisation is always 100.
	testkit.Exec(t, url, `DELETE FROM gpuyard_store.layout_keys WHERE layout IN (SELECT layout FROM gpuyard_store.gpu_layouts);
		UPDATE gpuyard_store.gpu_layouts SET layout = ~layout, utilization_percent_step = 0, utilization_percent_base = 10000;
		UPDATE gpuyard_store.sample_blocks SET gpu_layout = ~gpu_layout`)

	store(30, 45, "a", "b")
	store(15, 30, "slow\x00")
	recordertest.Store(t, url,
		grant(events.GrantGranted, minute(40), "a/index-0", "p:u/job", 1),
		grant(events.GrantGranted, minute(5), "b/index-0", "p:u/job", 1))

	want := []string{"a 0.75 0.375", "b 0.75 0.625", "slow\uFFFD 0.5 0.375", "fast 0.017 0.008"}
	assert.Equal(t, want, used(45), "before the refresh")
	recordertest.RollUpAt(t, url, minute(45), false)
	assert.Equal(t, want, used(45), "after it")
	assert.Equal(t, []string{"a 1350"}, rows(t, db, "SELECT node, used_seconds FROM gpuyard.gpu_hourly WHERE node = 'a'"))

	recordertest.RollUpAt(t, url, minute(61), true)
	assert.Equal(t, want, used(60), "once the hour has ended")
	assert.Zero(t, testkit.Value[int](t, url, "SELECT count(*) FROM gpuyard_store.dirty_hours"))
}

func TestABacklogIsRolledUpOnlyAsFarAsItHasCome(t *testing.T) {
	t.Parallel()
	url := recordertest.Database(t)
	for node, to := range map[string]int{"a": 21, "b": 21, "c": 21, "slow": 5, "fast": 50} {
		recordertest.Store(t, url, everyMinute(node, to-2, to, halfBusy)...)
		recordertest.Store(t, url, everyMinute(node, to, to+1, halfBusy)...)
	}
	recordertest.RollUpAt(t, url, minute(300), false)
	watermark := testkit.Value[time.Time](t, url, "SELECT summed FROM gpuyard_store.watermarks")
	assert.WithinRange(t, watermark, minute(20), minute(21))
}
