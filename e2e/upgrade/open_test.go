package upgrade

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// A fixture holds:
//
//	folder.tar.gz  a data folder of `up` (secrets made for it alone, streams, buckets and a spool), less PostgreSQL's files
//	database.dump  its database, which opens under any later PostgreSQL
//	accounts.conf  in v1 only: the NATS roles of its `secrets init`, with each user's name as its password
//	rows.json      the rows of its views
//	events/        one event of each type, in both encodings
//
// The node "stored" is in the database, "streamed" only in the stream, and "spooled" only in the spool.
const (
	ticks       = 3
	gpusPerNode = 2
)

// keepAll stops a later test run from expiring the fixture's rows.
var keepAll = []string{"--keep-samples", "36500d", "--keep-requests", "36500d", "--keep-events", "36500d"}

// lastWeek is the day to which a fixture's dead letters are moved, since they expire after 30 days whatever the flags say.
var lastWeek = time.Now().AddDate(0, 0, -7).Format(time.DateOnly)

// onLastWeek is SQL for a time of day on that day.
func onLastWeek(timestamp string) string {
	return `(date '` + lastWeek + `' + (` + timestamp + ` AT TIME ZONE 'UTC')::time) AT TIME ZONE 'UTC'`
}

func run(t *testing.T, name string, args ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func postgresTool(t *testing.T, name string) string {
	dir, err := stack.FindPostgres(0)
	testkit.Need(t, "PostgreSQL", err)
	return filepath.Join(dir, name)
}

func read(t *testing.T, path ...string) []byte {
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return content
}

func fixtures(t *testing.T) []string {
	found, err := filepath.Glob("testdata/*")
	require.NoError(t, err)
	require.NotEmpty(t, found)
	return found
}

func TestEachReleasesDataOpensWhole(t *testing.T) {
	for _, fixture := range fixtures(t) {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			d := testkit.Up(t, restore(t, fixture), append(keepAll, "--source", "sim", "--node", "today")...)
			for _, node := range []string{"stored", "streamed", "spooled"} {
				const countSamples = "SELECT count(*) FROM gpuyard.gpu_samples WHERE node = $1"
				testkit.AwaitValue(t, ticks*gpusPerNode, d.DatabaseURL, countSamples, node)
			}
			requireReleasedRows(t, fixture, d.DatabaseURL)

			ledger := testkit.Output(t, d.Env, "queue", "--json")
			require.Contains(t, ledger, "run:team/kept")
			require.Contains(t, ledger, "fan is loud")

			streamed := testkit.Output(t, d.Env, "tail", "--type", "measurement", "--node", "stored", "--until", "now")
			require.Contains(t, streamed, "stored")

			requireActionsWork(t, d, filepath.Join(fixture, "folder.tar.gz"))
		})
	}
}

// requireReleasedRows requires that each row that the release's views showed is there once. A view may have gained columns.
func requireReleasedRows(t *testing.T, fixture, databaseURL string) {
	var views map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(read(t, fixture, "rows.json"), &views))
	for view, rows := range views {
		want := `old`
		if view == "dead_letters" {
			want = `(old || jsonb_build_object('time', ` + onLastWeek(`(old->>'time')::timestamptz`) + `))`
		}

		wrong := testkit.Value[[]string](t, databaseURL, `SELECT ARRAY(
			SELECT old::text FROM jsonb_array_elements($1::text::jsonb) old
			WHERE (SELECT count(*) FROM gpuyard.`+view+` v WHERE to_jsonb(v) @> `+want+`) <> 1)`, string(rows))
		require.Empty(t, wrong, "rows of %s that are not there once", view)
	}
}

// restore returns a data folder that holds the fixture, its database included.
func restore(t *testing.T, fixture string) (dir string) {
	dir = t.TempDir()
	run(t, "tar", "--no-same-owner", "-xzf", filepath.Join(fixture, "folder.tar.gz"), "-C", dir)
	local, err := stack.StartLocal(t.Context(), stack.LocalConfig{Dir: dir, Log: testkit.Log(t)})
	require.NoError(t, err)
	defer local.Stop()
	restoreDump(t, fixture, local.DatabaseURL)
	return dir
}

func restoreDump(t *testing.T, fixture, databaseURL string) {
	dump := filepath.Join(fixture, "database.dump")
	run(t, postgresTool(t, "pg_restore"), "--no-owner", "--exit-on-error", "--dbname="+databaseURL, dump)
	testkit.Exec(t, databaseURL, `UPDATE gpuyard_store.dead_letters SET time = `+onLastWeek(`time`))
}

func TestEachReleasesEventsDecodeWithEveryKey(t *testing.T) {
	for _, fixture := range fixtures(t) {
		paths, err := filepath.Glob(filepath.Join(fixture, "events", "*.json"))
		require.NoError(t, err)
		require.NotEmpty(t, paths)

		for _, path := range paths {
			golden := read(t, path)
			packed := read(t, strings.TrimSuffix(path, "json")+"msgpack")
			for contentType, body := range map[string][]byte{"application/json": golden, "": packed} {
				e, err := events.Unmarshal(body, contentType)
				require.NoError(t, err, path)
				encoded, err := json.Marshal(e)
				require.NoError(t, err)

				var before, after any
				require.NoError(t, json.Unmarshal(golden, &before))
				require.NoError(t, json.Unmarshal(encoded, &after))
				requireKept(t, path, before, after)
			}
		}
	}
}

// requireKept requires that a JSON value is as it was before, except for new keys.
func requireKept(t *testing.T, where string, before, after any) {
	switch before := before.(type) {
	case map[string]any:
		for key, value := range before {
			require.Contains(t, after, key, where)
			requireKept(t, where+"."+key, value, after.(map[string]any)[key])
		}
	case []any:
		require.Len(t, after, len(before), where)
		for i, value := range before {
			requireKept(t, where, value, after.([]any)[i])
		}
	default:
		require.Equal(t, before, after, where)
	}
}
