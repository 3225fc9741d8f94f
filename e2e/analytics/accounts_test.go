package analytics

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/recordertest"
)

// everyFiveSeconds returns the ticks of one producer of a node, from a time after start and for a span.
func everyFiveSeconds(node string, from, span time.Duration) (ticks []events.Event) {
	for at := from; at < span; at += 5 * time.Second {
		next := newTick(node, start.Add(at))
		halfBusy(next, 0)
		next.Devices[0].IntervalMS = new(int64(5000))
		ticks = append(ticks, next.Measurement)
	}
	return ticks
}

func TestProducersOfOneGPUBillItsTimeOnceHoweverFarApartTheyTick(t *testing.T) {
	t.Parallel()
	var ticks []events.Event
	for node, offsetsMS := range map[string][]int{"near": {0, 300}, "nearly-next": {0, 4800}, "three": {0, 100, 200}} {
		for _, ms := range offsetsMS {
			ticks = append(ticks, everyFiveSeconds(node, time.Duration(ms)*time.Millisecond, 2*time.Hour)...)
		}
	}

	// Each hour is summed alone, so its first sample cannot share its time with the hour before.
	db := open(t, recordertest.Database(t, ticks...))
	assert.Equal(t, []string{"near 7200.6 7200.6", "nearly-next 7210 7210", "three 7200.4 7200.4"}, rows(t, db, `
		SELECT name, gpu_hours * 3600 AS seconds, allocated_gpu_hours * 3600 AS held
		FROM gpuyard.usage($1, $2, 'node') ORDER BY 1`, minute(0), minute(120)))
}

func TestAProcessThatTwoProducersReportAtOneInstantCountsOnce(t *testing.T) {
	t.Parallel()
	twoProcesses := func(t tick, _ int) {
		t.gpu("0", "H100", 50, 30)
		t.process("0", "p:u/job", "u", "python", 20, 10)
		t.process("0", "p:u/job", "u", "python", 30, 20)
	}
	ticks := slices.Concat(everyMinute("a", 0, 30, twoProcesses), everyMinute("a", 0, 30, twoProcesses))

	db := open(t, recordertest.Database(t, ticks...))
	assert.Equal(t, []string{"1800 900 30"}, rows(t, db,
		`SELECT allocated_gpu_seconds, used_gpu_seconds, peak_memory_bytes >> 30 AS gib FROM gpuyard.workload_hourly`))
}

func TestOverlappingProducersWeighTheSameWhereverARollupResumes(t *testing.T) {
	t.Parallel()
	const span = 2 * time.Minute
	random := rand.New(rand.NewPCG(5, 5))
	ticks := slices.Concat(
		everyFiveSeconds("twice", 0, span),
		everyFiveSeconds("twice", 300*time.Millisecond, span),
		everyFiveSeconds("once", 0, span))
	for _, e := range ticks {
		e.Head().TimeUnixUS += 1000 * random.Int64N(200)
	}
	slices.SortFunc(ticks, func(a, b events.Event) int { return a.Head().Time().Compare(b.Head().Time()) })

	url := recordertest.Database(t)
	for part := range slices.Chunk(ticks, 4) {
		recordertest.Store(t, url, part...)
		recordertest.RollUpAt(t, url, part[len(part)-1].Head().Time().Add(time.Microsecond), true)
	}

	const measured = "SELECT node, measured_seconds FROM gpuyard.gpu_hourly ORDER BY 1"
	got := rows(t, open(t, url), measured)
	assert.Equal(t, rows(t, open(t, recordertest.Database(t, ticks...)), measured), got)
	assert.Equal(t, "once 120", got[0], "one producer's jitter costs it nothing")
}

func TestAnImportOverLiveSamplesCountsOnceBeforeAnyRollup(t *testing.T) {
	t.Parallel()
	imported := logEvents(t, "timestamp, index, utilization.gpu", "0, 20", start.Add(10*time.Second), 359)
	live := everyMinute("n", 31, 60, halfBusy)

	for name, c := range map[string]struct{ rolledUp, pending []events.Event }{
		"neither is rolled up":   {pending: slices.Concat(live, imported)},
		"the import is":          {rolledUp: imported, pending: live},
		"some live samples are":  {rolledUp: live[:10], pending: slices.Concat(live[10:], imported)},
		"all but a few live are": {rolledUp: slices.Concat(imported, live[:20]), pending: live[20:]},
	} {
		url := recordertest.Database(t, c.rolledUp...)
		recordertest.Store(t, url, c.pending...)
		db := open(t, url)

		for _, when := range []string{"before the rollup", "after it"} {
			assert.Equal(t, []string{"n 0.997"}, report(t, db, "usage", by("node", minutes(0, 60)), "node", "gpu_hours"), name, when)
			assert.Equal(t, []string{"3590"}, rows(t, db, "SELECT measured_seconds FROM gpuyard.gpu_hourly"), name, when)
			recordertest.RollUp(t, url)
		}
	}
}

func TestAGrantThatIsResumedWithNoEndBetweenIsNotHeldTwice(t *testing.T) {
	t.Parallel()
	db := open(t, recordertest.Database(t,
		grant(events.GrantGranted, minute(0), "n/a", "run:u/job", 1),
		grant(events.GrantGranted, minute(10), "n/a", "run:u/job", 1),
		grant(events.GrantReleased, minute(20), "n/a", "run:u/job", 1)))
	assert.Equal(t, []string{"10:00 10:10", "10:10 10:20"},
		rows(t, db, "SELECT started_at, ended_at FROM gpuyard.allocations ORDER BY 1"))
}

// addPastJobs stores jobs that ran on n1's GPUs under a grant, a second each, just before the day of the cases.
func addPastJobs(t testing.TB, url string, jobs int) {
	first := start.Add(-10*time.Hour - time.Duration(jobs+1)*time.Second)
	var steps []events.Event
	for i := range jobs {
		at := first.Add(time.Duration(i) * time.Second)
		workload := fmt.Sprint("run:u/past-", i)
		steps = append(steps,
			grant(events.GrantGranted, at, "n1/d", workload, 1),
			grant(events.GrantReleased, at.Add(time.Second), "n1/d", workload, 1))
	}
	recordertest.Store(t, url, steps...)

	// Their samples have expired, and their holdings stay.
	testkit.Exec(t, url, `
		INSERT INTO gpuyard_store.holdings (key, node, gpu_id, workload, grant_id, simulated, imported, first_seen, last_seen)
		SELECT hashtextextended(grant_id, 0), node, gpu_ids[1], workload, grant_id, false, false, time, time
		FROM gpuyard_store.grants WHERE action = 'granted' AND time < $1`, start)
	recordertest.RollUp(t, url)
	testkit.Exec(t, url, "VACUUM ANALYZE")
}

func TestAReportReadsNoPastGrant(t *testing.T) {
	t.Parallel()
	const pastJobs = 5000
	url := recordertest.Database(t, twoHours()...)
	addPastJobs(t, url, pastJobs)

	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	defer conn.Close(t.Context())

	// These counts cover the open transaction. The range cuts two hours, which are summed from raw samples.
	_, err = conn.Exec(t.Context(), `BEGIN;
		SELECT FROM gpuyard.usage('2026-03-02 10:10Z', '2026-03-02 11:40Z');
		SELECT FROM gpuyard.idle('2026-03-02 10:10Z', '2026-03-02 11:40Z');
		SELECT FROM gpuyard.rightsize('2026-03-02 10:10Z', '2026-03-02 11:40Z')`)
	require.NoError(t, err)
	var read int
	require.NoError(t, conn.QueryRow(t.Context(), `
		SELECT sum(seq_tup_read + idx_tup_fetch)::bigint FROM pg_stat_xact_user_tables
		WHERE relname LIKE '%grant%' OR relname = 'holdings'`).Scan(&read))
	assert.Positive(t, read)
	assert.Less(t, read, pastJobs/10)
}

var pastGrants = flag.Int("past-grants", 300_000, "the grants that BenchmarkReportAfterPastGrants adds")

// BenchmarkReportAfterPastGrants times a report that reads raw samples, in two databases that differ only in their
// past grants, and gives the ratio.
func BenchmarkReportAfterPastGrants(b *testing.B) {
	fresh := recordertest.Database(b, twoHours()...)
	aged := recordertest.Database(b, twoHours()...)
	addPastJobs(b, fresh, 1)
	addPastJobs(b, aged, *pastGrants)
	databases := []*query.DB{open(b, fresh), open(b, aged)}

	var took [2]time.Duration
	for b.Loop() {
		for i, db := range databases {
			began := time.Now()
			report(b, db, "usage", minutes(10, 100))
			took[i] += time.Since(began)
		}
	}

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took[0].Seconds()*1000/float64(b.N), "fresh-ms")
	b.ReportMetric(took[1].Seconds()*1000/float64(b.N), "aged-ms")
	b.ReportMetric(float64(took[1])/float64(took[0]), "ratio")
}
