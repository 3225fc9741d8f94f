package analytics

import (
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
	"github.com/gpuyard/gpuyard/services/importer/importertest"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

func halfBusy(t tick, _ int) {
	t.gpu("index-0", "H100", 50, 1)
	t.process("index-0", "p:u/job", "u", "a", 50, 1)
}

func hoursUsed(t *testing.T, db *query.DB) []string {
	return report(t, db, "usage", minutes(0, 120), "workload", "gpu_hours", "used_gpu_hours")
}

func TestLateSamplesAddToAnExpiredHourAndRepeatedOnesDoNot(t *testing.T) {
	t.Parallel()
	early, late, later := everyMinute("n", 0, 15, halfBusy), everyMinute("n", 30, 45, halfBusy), everyMinute("n", 15, 30, halfBusy)
	url := recordertest.Database(t, early...)
	db := open(t, url)
	for i, batch := range [][]events.Event{slices.Concat(early, late), slices.Concat(early, late, later)} {
		recordertest.Expire(t, url, start.AddDate(0, 0, 2))
		require.Empty(t, rows(t, db, "SELECT time FROM gpuyard.gpu_samples"))
		want := []string{[]string{"p:u/job 0.5 0.25", "p:u/job 0.75 0.375"}[i]}
		recordertest.Store(t, url, batch...)
		assert.Equal(t, want, hoursUsed(t, db), "before the refresh")
		recordertest.RollUp(t, url)
		assert.Equal(t, want, hoursUsed(t, db), "after it")
	}
	assert.Equal(t, []string{"45 2700"}, rows(t, db, "SELECT samples, measured_seconds FROM gpuyard.gpu_hourly"))
	assert.Empty(t, report(t, db, "gaps", minutes(0, 45)))
}

func TestAGrantThatIsRecordedLateChangesTheRollup(t *testing.T) {
	t.Parallel()
	url := recordertest.Database(t, everyMinute("n", 0, 120, func(t tick, _ int) { t.gpu("a", "H100", 0, 0) })...)
	db := open(t, url)
	recordertest.Store(t, url, grant(events.GrantGranted, minute(29), "n/a", "run:u/job", 1))
	recordertest.RollUp(t, url)
	assert.Equal(t, []string{"run:u/job 1.5 0", "(no owner) 0.5 0"}, hoursUsed(t, db))
	recordertest.Store(t, url, grant(events.GrantReleased, minute(44), "n/a", "run:u/job", 1))
	assert.Equal(t, []string{"run:u/job 0.25 0", "(no owner) 1.75 0"}, hoursUsed(t, db))
}

func TestABatchOfGrantsMarksEachHourOnce(t *testing.T) {
	t.Parallel()
	url := recordertest.Database(t, everyMinute("n", 0, 120, halfBusy)...)
	var grants []events.Event
	for i := range 100 {
		grants = append(grants, grant(events.GrantGranted, minute(i), "n/index-0", fmt.Sprint("run:u/", i), 1))
	}
	recordertest.Store(t, url, grants...)
	assert.EqualValues(t, 2, testkit.Value[int64](t, url, "SELECT count(*) FROM gpuyard_store.dirty_hours"))
}

// logEvents imports a log of node n that has one row every 10 seconds.
func logEvents(t *testing.T, header, row string, from time.Time, count int) []events.Event {
	log := header + "\n"
	for i := range count {
		log += from.Add(time.Duration(i)*10*time.Second).Format("2006/01/02 15:04:05.000, ") + row + "\n"
	}
	return importertest.Events(t, "n", log)
}

func TestImportsJoinEachOtherAndYieldToLiveSamples(t *testing.T) {
	t.Parallel()
	processes := logEvents(t, "timestamp, index, pid, process_name, used_memory", "0, 7, python, 1024", start.Add(3*time.Second), 180)
	gpus := logEvents(t, "timestamp, index, utilization.gpu", "0, 20", start, 360)
	url := recordertest.Database(t, processes...)
	db := open(t, url)
	assert.Equal(t, []string{"process:n/python-7 0.5 -"}, hoursUsed(t, db), "processes alone show holding, and no use")

	recordertest.Store(t, url, gpus...)
	both := []string{"process:n/python-7 0.5 0.1", "(no owner) 0.5 0.1"}
	assert.Equal(t, both, hoursUsed(t, db))

	recordertest.Expire(t, url, start.AddDate(0, 2, 0))
	recordertest.Store(t, url, slices.Concat(gpus, processes)...)
	recordertest.RollUp(t, url)
	assert.Equal(t, both, hoursUsed(t, db), "importing again after expiry")

	recordertest.Store(t, url, logEvents(t, "timestamp, index, utilization.gpu", "0, 20", minute(60).Add(10*time.Second), 354)...)
	recordertest.RollUp(t, url)
	recordertest.Store(t, url, everyMinute("n", 90, 120, halfBusy)...)
	recordertest.RollUp(t, url)
	assert.Equal(t, []string{"1 3540"}, rows(t, db, "SELECT count(*), sum(measured_seconds) FROM gpuyard.gpu_hourly WHERE hour = $1", minute(60)))
}

func TestTimeIsWeighedAndTwoProducersShareIt(t *testing.T) {
	t.Parallel()
	var ticks []events.Event
	add := func(node string, at time.Duration, ms int64, percent float64) {
		t := newTick(node, start.Add(at))
		t.gpu("a", "H100", percent, 1).IntervalMS = &ms
		ticks = append(ticks, t.Measurement)
	}
	add("uneven", 90*time.Second, 90_000, 0)
	for i := range 10 {
		add("uneven", time.Duration(91+i)*time.Second, 1000, 100)
		add("twice", time.Duration(10*i)*time.Second, 10_000, 50)
		add("twice", time.Duration(10*i+4)*time.Second, 10_000, 50)
	}
	assert.Equal(t, []string{"twice 104 50", "uneven 100 10"},
		rows(t, open(t, recordertest.Database(t, ticks...)), "SELECT node, measured_seconds, utilization_percent FROM gpuyard.gpu_hourly ORDER BY 1"))
}

// restless is a seeded node whose ticks jitter and go missing, and whose owners come, go and idle.
func restless(random *rand.Rand) (ticks []events.Event) {
	var owners [3]int
	var busy [3]float64
	for i := range 480 {
		t := newTick("n", start.Add(time.Duration(i*30_000+random.IntN(900))*time.Millisecond))
		for g := range owners {
			if random.IntN(30) == 0 {
				owners[g], busy[g] = random.IntN(4), []float64{-1, 0, 0, 3, 70}[random.IntN(5)]
			}
			t.gpu(fmt.Sprint(g), "H100", busy[g], 9).IntervalMS = new(int64(30_000))
			for o := range owners[g] {
				t.process(fmt.Sprint(g), fmt.Sprint("p:u/", o), "u", "a", min(busy[g], float64(random.IntN(40)-5)), 2)
			}
		}
		if random.IntN(60) > 0 {
			ticks = append(ticks, t.Measurement)
		}
	}
	return ticks
}

func TestRollupsAnswerAsRawSamplesDoOverAnyRange(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(7, 7))
	ticks := restless(random)
	rolledURL, rawURL := recordertest.Database(t, ticks...), recordertest.Database(t)
	recordertest.Store(t, rawURL, ticks...)
	rolled, raw := open(t, rolledURL), open(t, rawURL)
	for range 6 {
		o := minutes(random.IntN(70)-10, 130+random.IntN(120))
		o.IdleFor = 10 * time.Minute
		for _, name := range []string{"usage", "idle", "coverage", "gaps"} {
			want := report(t, raw, name, o)
			require.NotEmpty(t, want, name)
			require.Equal(t, want, report(t, rolled, name, o), "%s from %v to %v", name, o.Since, o.Until)
		}
		// The owners' rows add up to what plain SQL makes of the samples.
		assert.Equal(t, rows(t, raw, `SELECT sum(interval_ms) / 3.6e6 AS hours, sum(interval_ms * utilization_percent) / 3.6e8 AS used
				FROM gpuyard.gpu_samples WHERE time >= $1 AND time < $2`, o.Since, o.Until),
			rows(t, rolled, "SELECT sum(gpu_hours) AS hours, sum(used_gpu_hours) AS used FROM gpuyard.usage($1, $2)", o.Since, o.Until))
	}
	require.Zero(t, testkit.Value[int64](t, rolledURL, "SELECT count(*) FROM gpuyard_store.dirty_hours"))
}
