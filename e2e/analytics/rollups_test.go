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

// halfBusy fills a tick with one GPU, which one workload holds and uses by half.
func halfBusy(t tick, _ int) {
	t.gpu("index-0", "H100", 50, 1)
	t.process("index-0", "p:u/job", "u", "a", 50, 1)
}

// hoursUsed lists each workload of the first two hours, with the GPU hours that it held and used.
func hoursUsed(t *testing.T, db *query.DB) []string {
	return report(t, db, "usage", minutes(0, 120), "workload", "gpu_hours", "used_gpu_hours")
}

func TestLateSamplesAddToAnExpiredHourAndRepeatedOnesDoNot(t *testing.T) {
	t.Parallel()
	early := everyMinute("n", 0, 15, halfBusy)
	late := everyMinute("n", 30, 45, halfBusy)
	later := everyMinute("n", 15, 30, halfBusy)
	url := recordertest.Database(t, early...)
	db := open(t, url)

	for _, step := range []struct {
		batch []events.Event
		want  []string
	}{
		{batch: slices.Concat(early, late), want: []string{"p:u/job 0.5 0.25"}},
		{batch: slices.Concat(early, late, later), want: []string{"p:u/job 0.75 0.375"}},
	} {
		recordertest.Expire(t, url, start.AddDate(0, 0, 2))
		require.Empty(t, rows(t, db, "SELECT time FROM gpuyard.gpu_samples"))

		recordertest.Store(t, url, step.batch...)
		assert.Equal(t, step.want, hoursUsed(t, db), "before the refresh")
		recordertest.RollUp(t, url)
		assert.Equal(t, step.want, hoursUsed(t, db), "after it")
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
	const (
		processHeader = "timestamp, index, pid, process_name, used_memory"
		gpuHeader     = "timestamp, index, utilization.gpu"
	)
	processes := logEvents(t, processHeader, "0, 7, python, 1024", start.Add(3*time.Second), 180)
	gpus := logEvents(t, gpuHeader, "0, 20", start, 360)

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

	// Live samples that overlap an imported hour do not count its time twice.
	recordertest.Store(t, url, logEvents(t, gpuHeader, "0, 20", minute(60).Add(10*time.Second), 354)...)
	recordertest.RollUp(t, url)
	recordertest.Store(t, url, everyMinute("n", 90, 120, halfBusy)...)
	recordertest.RollUp(t, url)
	assert.Equal(t, []string{"1 3540"},
		rows(t, db, "SELECT count(*), sum(measured_seconds) FROM gpuyard.gpu_hourly WHERE hour = $1", minute(60)))
}

func TestTimeIsWeighedAndTwoProducersShareIt(t *testing.T) {
	t.Parallel()
	var ticks []events.Event
	add := func(node string, at time.Duration, intervalMS int64, percent float64) {
		next := newTick(node, start.Add(at))
		next.gpu("a", "H100", percent, 1).IntervalMS = &intervalMS
		ticks = append(ticks, next.Measurement)
	}

	// One node has a long idle sample and ten short busy ones. On the other, two producers measure the same GPU.
	add("uneven", 90*time.Second, 90_000, 0)
	for i := range 10 {
		add("uneven", time.Duration(91+i)*time.Second, 1000, 100)
		add("twice", time.Duration(10*i)*time.Second, 10_000, 50)
		add("twice", time.Duration(10*i+4)*time.Second, 10_000, 50)
	}

	db := open(t, recordertest.Database(t, ticks...))
	assert.Equal(t, []string{"twice 104 50", "uneven 100 10"},
		rows(t, db, "SELECT node, measured_seconds, utilization_percent FROM gpuyard.gpu_hourly ORDER BY 1"))
}

// irregularTicks makes four hours of a node whose ticks jitter and go missing, and whose owners come, go and idle.
func irregularTicks(random *rand.Rand) (ticks []events.Event) {
	const (
		gpus       = 3
		intervalMS = 30_000
	)
	utilizations := []float64{-1, 0, 0, 3, 70} // A negative one is unknown.
	var owners [gpus]int
	var busy [gpus]float64

	for i := range 480 {
		jitterMS := random.IntN(900)
		next := newTick("n", start.Add(time.Duration(i*intervalMS+jitterMS)*time.Millisecond))

		for gpu := range gpus {
			if random.IntN(30) == 0 {
				owners[gpu] = random.IntN(4)
				busy[gpu] = utilizations[random.IntN(len(utilizations))]
			}
			next.gpu(fmt.Sprint(gpu), "H100", busy[gpu], 9).IntervalMS = new(int64(intervalMS))
			for owner := range owners[gpu] {
				percent := min(busy[gpu], float64(random.IntN(40)-5))
				next.process(fmt.Sprint(gpu), fmt.Sprint("p:u/", owner), "u", "a", percent, 2)
			}
		}

		// One tick in 60 goes missing.
		if random.IntN(60) > 0 {
			ticks = append(ticks, next.Measurement)
		}
	}
	return ticks
}

func TestRollupsAnswerAsRawSamplesDoOverAnyRange(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(7, 7))
	ticks := irregularTicks(random)

	// Both databases hold the same samples, and only the first has rolled them up.
	rolledURL := recordertest.Database(t, ticks...)
	rawURL := recordertest.Database(t)
	recordertest.Store(t, rawURL, ticks...)
	rolled := open(t, rolledURL)
	raw := open(t, rawURL)

	for range 6 {
		options := minutes(random.IntN(70)-10, 130+random.IntN(120))
		options.IdleFor = 10 * time.Minute
		for _, name := range []string{"usage", "idle", "coverage", "gaps"} {
			want := report(t, raw, name, options)
			require.NotEmpty(t, want, name)
			require.Equal(t, want, report(t, rolled, name, options), "%s from %v to %v", name, options.Since, options.Until)
		}

		// The owners' rows add up to what plain SQL makes of the samples.
		fromSamples := rows(t, raw, `
			SELECT sum(interval_ms) / 3.6e6 AS hours, sum(interval_ms * utilization_percent) / 3.6e8 AS used
			FROM gpuyard.gpu_samples WHERE time >= $1 AND time < $2`, options.Since, options.Until)
		fromUsage := rows(t, rolled, `
			SELECT sum(gpu_hours) AS hours, sum(used_gpu_hours) AS used
			FROM gpuyard.usage($1, $2)`, options.Since, options.Until)
		assert.Equal(t, fromSamples, fromUsage)
	}

	require.Zero(t, testkit.Value[int64](t, rolledURL, "SELECT count(*) FROM gpuyard_store.dirty_hours"))
}
