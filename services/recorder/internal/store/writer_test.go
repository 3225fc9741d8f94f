package store

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var (
	source = events.NewSource("test")
	noon   = time.Date(2024, 3, 10, 12, 0, 0, 0, time.UTC)
)

const day = 24 * time.Hour

func open(t *testing.T, url string) *Store {
	s, err := Open(t.Context(), url, 6)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

// migrated marks the test as parallel, and returns a store on a new database, with its URL.
func migrated(t *testing.T) (*Store, string) {
	t.Parallel()
	url := migratedDatabase(t)
	return open(t, url), url
}

// template names a migrated database. Copying it takes a fraction of the time of the migrations.
var template struct {
	sync.Mutex
	name string
}

func migratedDatabase(t *testing.T) (url string) {
	template.Lock()
	defer template.Unlock()

	if template.name == "" {
		s := open(t, testkit.Database(t))
		_, err := s.Migrate(t.Context())
		require.NoError(t, err)
		s.Close()
		template.name = s.pool.Config().ConnConfig.Database
	}

	server := testkit.SharedPostgres(t)
	name := "test_" + strings.ToLower(rand.Text())
	testkit.Exec(t, server.SuperuserURL(), "CREATE DATABASE "+name+" OWNER "+stack.OwnerRole+" TEMPLATE "+template.name)
	return server.URL(name)
}

// tick is a measurement of one GPU with one process.
func tick(node string, at time.Time, imported bool) *events.Measurement {
	m := &events.Measurement{
		Envelope: source.Next(events.TypeMeasurement, at),
		Node:     node,
		Devices: []events.Device{{
			DeviceIdentifier:   "GPU-0",
			IntervalMS:         new(int64(5000)),
			ComputeUtilization: new(events.Percent(50)),
		}},
		Processes: []events.Process{{DeviceIdentifier: "GPU-0", ProcessID: 1, Workload: new("user:ada/python")}},
	}
	m.Imported = imported
	return m
}

func messages(t require.TestingT, batch ...events.Event) (all []Message) {
	for _, e := range batch {
		body, err := events.Marshal(e)
		require.NoError(t, err)
		all = append(all, Message{Subject: events.Subject(e), Body: body})
	}
	return all
}

func write(t *testing.T, w *Writer, batch ...events.Event) Result {
	t.Helper()
	result, err := w.Write(t.Context(), messages(t, batch...))
	require.NoError(t, err)
	return result
}

// pooledValue is testkit.Value for a query that is repeated. A new connection must first load the views' catalogue.
func pooledValue[T any](t *testing.T, s *Store, sql string, args ...any) (value T) {
	t.Helper()
	require.NoError(t, s.pool.QueryRow(t.Context(), sql, args...).Scan(&value))
	return value
}

func count(t *testing.T, url, from string, args ...any) int {
	t.Helper()
	return testkit.Value[int](t, url, `SELECT count(*) FROM `+from, args...)
}

func TestRacingWritersStoreEachEventOnce(t *testing.T) {
	s, _ := migrated(t)
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		node := rand.Text()
		var pool []events.Event
		for i := range 12 { // over two days, both live and imported, with times that some share
			pool = append(pool, tick(node, noon.Add(time.Duration(i/3)*5*time.Hour), i%4 == 0))
		}

		sent := map[events.Event]bool{}
		stored := make([]int, 3)
		var writers errgroup.Group
		for i := range stored {
			picked := rapid.SliceOfN(rapid.SampledFrom(pool), 1, 16).Draw(t, "batch")
			for _, e := range picked {
				sent[e] = true
			}
			batch := messages(t, picked...)
			batch[0].Redelivered = rapid.Bool().Draw(t, "redelivered")
			writers.Go(func() error {
				result, err := s.NewWriter().Write(ctx, batch)
				stored[i] = result.Stored
				return err
			})
		}
		require.NoError(t, writers.Wait())

		var samples, processes int
		require.NoError(t, s.pool.QueryRow(ctx, `SELECT (SELECT count(*) FROM gpuyard.gpu_samples WHERE node = $1),
			(SELECT count(*) FROM gpuyard.process_samples WHERE node = $1)`, node).Scan(&samples, &processes))
		require.Equal(t, len(sent), samples)
		require.Equal(t, len(sent), processes)
		require.Equal(t, len(sent), stored[0]+stored[1]+stored[2])
	})
}

func TestABadEventIsSetAsideOnceAndSparesItsNeighbours(t *testing.T) {
	s, url := migrated(t)
	unnamed := tick("a", noon, false)
	unindexable := tick("b", noon, false)
	endless := tick("a", noon, false)
	unnamed.Devices[0].DeviceIdentifier = ""
	endless.Devices[0].IntervalMS = new(int64(1 << 62))
	for range 400 {
		*unindexable.Processes[0].Workload += rand.Text()
	}
	const unitless = `{"type":"measurement","devices":[{"compute_utilization":{"value":2,"unit":"furlongs"}}]}`

	reasons := map[string]Message{
		"no MessagePack map":       {Subject: "gpuyard.v1.fault.\xff", Body: []byte("gar\x00b\\age\xff")},
		"send JSON":                {},
		"unknown event type":       {ContentType: "application/json", Body: []byte(`{"type":"rumour"}`)},
		"another type's subject":   {Subject: "gpuyard.v1.fault.a", Body: messages(t, tick("a", noon, false))[0].Body},
		"node is missing":          messages(t, tick("", noon, false))[0],
		"devices[0]: it has no":    messages(t, unnamed)[0],
		"interval_ms is":           messages(t, endless)[0],
		"over a year ahead":        messages(t, tick("a", time.Now().AddDate(2, 0, 0), false))[0],
		"PostgreSQL refused it":    messages(t, unindexable)[0],
		"over the limit of 800":    messages(t, tick(strings.Repeat("n", 801), noon, false))[0],
		"no unit of utilisation":   {ContentType: "application/json", Body: []byte(unitless)},
		"the body ends inside a v": {Body: messages(t, tick("a", noon, false))[0].Body[:200]},
	}
	var batch []Message
	for _, bad := range reasons {
		batch = append(batch, bad)
		batch = append(batch, messages(t, tick("b", noon, false))...)
	}

	writer := s.NewWriter()
	for _, wantStored := range []int{len(reasons), 0} {
		result, err := writer.Write(t.Context(), batch)
		require.NoError(t, err)
		require.Equal(t, wantStored, result.Stored)
	}

	require.Equal(t, len(reasons), count(t, url, `gpuyard.gpu_samples WHERE gpu_id = 'b/GPU-0'`))
	require.Equal(t, len(reasons), count(t, url, `gpuyard.dead_letters`))
	for reason, bad := range reasons {
		require.Equal(t, 1, count(t, url, `gpuyard.dead_letters WHERE strpos(reason, $1) > 0 AND decode(payload, 'escape') = $2`,
			reason, append([]byte{}, bad.Body...)), reason)
	}
}

func TestTextThatPostgreSQLCannotHoldIsMendedNotLost(t *testing.T) {
	s, url := migrated(t)
	m := tick("a\x00'\"", noon, false)
	m.Processes[0].Program = new("py\xffthon")
	m.Workloads = []events.Workload{{Workload: "user:ada/python", Labels: map[string]string{"te\x00am": `{"x",\}`}}}
	document, err := json.Marshal(&events.Fault{
		Envelope: source.Next(events.TypeFault, noon),
		Node:     "a",
		Kind:     "xid",
		Detail:   "\x00",
	})
	require.NoError(t, err)
	fault := Message{Subject: "gpuyard.v1.fault.a", ContentType: "application/json", Body: document}

	result, err := s.NewWriter().Write(t.Context(), append(messages(t, m), fault))
	require.NoError(t, err)
	require.Equal(t, 2, result.Stored)
	require.Equal(t, []string{"a\uFFFD'\"", "py\uFFFDthon", "te\uFFFDam=" + `{"x",\}`, "\uFFFD"},
		testkit.Value[[]string](t, url, `SELECT ARRAY[p.node, program, labels[1], detail]
			FROM gpuyard.process_samples p, gpuyard.gpu_faults`))
}

func TestAnyLabelsComeBackAsTheyWere(t *testing.T) {
	s, _ := migrated(t)
	text := rapid.OneOf(rapid.StringOfN(rapid.RuneFrom([]rune(`"\{}, 'aé`+"\n")), 0, 6, -1), rapid.Just("NULL"))
	rapid.Check(t, func(r *rapid.T) {
		m := tick(events.NewID(), noon, false)
		labels := rapid.MapOfN(text, text, 0, 4).Draw(r, "labels")
		m.Workloads = []events.Workload{{Workload: "user:ada/python", Labels: labels}}
		write(t, s.NewWriter(), m)

		var want []string
		for key, value := range labels {
			want = append(want, key+"="+value)
		}
		slices.Sort(want)
		require.Equal(r, want, pooledValue[[]string](t, s, `SELECT labels FROM gpuyard.process_samples WHERE node = $1`, m.Node))
	})
}

func TestADatabaseThatCannotStoreLosesNothing(t *testing.T) {
	s, url := migrated(t)
	writer := s.NewWriter()
	batch := messages(t, tick("a", noon, false))
	testkit.Exec(t, url, `REVOKE INSERT ON gpuyard_store.holdings FROM CURRENT_USER`)
	_, err := writer.Write(t.Context(), batch)
	require.ErrorContains(t, err, "permission denied")

	testkit.Exec(t, url, `GRANT INSERT ON gpuyard_store.holdings TO CURRENT_USER`)
	_, err = writer.Write(t.Context(), batch)
	require.NoError(t, err)
	require.Equal(t, 1, count(t, url, `gpuyard.gpu_samples WHERE node = 'a'`))
	require.Zero(t, count(t, url, `gpuyard.dead_letters`))
}

func TestMigrationsTakeTurnsAndRefuseANewerSchema(t *testing.T) {
	t.Parallel()
	url := testkit.Database(t)
	s := open(t, url)
	applied := make(chan Versions, 3)
	var starts errgroup.Group
	for range cap(applied) {
		starts.Go(func() error {
			versions, err := s.Migrate(t.Context())
			if versions.From != versions.To {
				applied <- versions
			}
			return err
		})
	}
	require.NoError(t, starts.Wait())
	require.Len(t, applied, 1)

	newer := (<-applied).To + 1
	testkit.Exec(t, url, `INSERT INTO gpuyard_store.schema_versions (version_id, is_applied) VALUES ($1, true)`, newer)
	_, err := s.Migrate(t.Context())
	require.ErrorIs(t, err, ErrNewerSchema)
	require.ErrorContains(t, err, fmt.Sprint("version ", newer))
}

func TestReceiptsCountExactlyWhatIsMissing(t *testing.T) {
	s, _ := migrated(t)
	ctx := t.Context()
	written := write(t, s.NewWriter())
	rapid.Check(t, func(t *rapid.T) {
		stream := Stream{Name: rand.Text(), Created: noon}
		received := map[uint64]bool{}
		for _, batch := range rapid.SliceOfN(rapid.SliceOf(rapid.Uint64Range(1, 30)), 0, 3).Draw(t, "batches") {
			require.NoError(t, s.Receive(ctx, stream, batch, written))
			for _, sequence := range batch {
				received[sequence] = true
			}
		}

		oldest := rapid.Uint64Range(0, 32).Draw(t, "oldest")
		var want, got int64
		for sequence := uint64(1); sequence < oldest; sequence++ {
			if !received[sequence] {
				want++
			}
		}

		for range 2 {
			gaps, err := s.ReportGaps(ctx, stream, oldest)
			require.NoError(t, err)
			for _, gap := range gaps {
				got += *gap.Lost
			}
		}
		require.Equal(t, want, got)
	})
}
