package analytics

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/services/recorder"
)

// smiLog is a log of two GPUs, in which memory counts the ticks.
func smiLog(ticks int) string {
	var log strings.Builder
	log.WriteString("timestamp, index, utilization.gpu [%], memory.used [MiB]\n")
	for i := range ticks {
		at := start.Add(time.Duration(i) * time.Second).Format("2006/01/02 15:04:05.000")
		fmt.Fprintf(&log, "%s, 0, 50 %%, %d MiB\n%s, 1, [N/A], %d MiB\n", at, 100+i, at, 100+i)
	}
	return log.String()
}

// save writes a log to a file, and returns its path.
func save(t testing.TB, content string) string {
	path := filepath.Join(t.TempDir(), "gpu.csv")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// resaved is the log with semicolons, in UTF-16, compressed.
func resaved(t *testing.T, log string) string {
	text := "\ufeff" + strings.NewReplacer(", ", ";", "\n", "\r\n").Replace(log)

	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	for _, unit := range utf16.Encode([]rune(text)) {
		_, err := writer.Write([]byte{byte(unit), byte(unit >> 8)})
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return packed.String()
}

// record starts a recorder on a new database, and returns the database's URL.
func record(t testing.TB, b *bus.Bus) (url string) {
	url = testkit.Database(t)
	testkit.Go(t, func(ctx context.Context) error {
		return recorder.Run(ctx, recorder.Config{Bus: b, Log: testkit.Log(t), DatabaseURL: url})
	})
	return url
}

func TestImportStoresEachRowOnce(t *testing.T) {
	t.Parallel()
	nats := testkit.NATS(t)
	b := nats.Bus()
	url := record(t, b)

	importLog := func(content string) (stdout, stderr string) {
		stdout, stderr, code := testkit.Run(t, "import", save(t, content),
			"--node", "n", "--timezone", "+01:00", "--json", "--nats-url", nats.URL)
		require.Zero(t, code, stderr)
		awaitRecorded(t, b)

		// A new stream has forgotten the ids, so only the database can refuse a duplicate.
		require.NoError(t, b.JetStream().DeleteStream(t.Context(), string(bus.Measurements)))
		require.NoError(t, b.EnsureStreams(t.Context()))
		return stdout, stderr
	}

	// The first import meets the log while its last line is being written.
	stdout, stderr := importLog(strings.TrimSuffix(smiLog(5), "4 MiB\n"))
	assert.Regexp(t, `"rows":9,"skipped":1,"gpus":2,.*"cadence_seconds":1,"timezone":"\+01:00"`, stdout)
	assert.Contains(t, stderr, "Skipped line 11: the last line has no line end")

	// The second meets it after it has grown and been saved in another form.
	importLog(resaved(t, smiLog(10)))
	stored := rows(t, open(t, url),
		`SELECT gpu_id, count(*), min(time), sum(interval_ms), avg(utilization_percent), sum(memory_used_bytes >> 20) AS mib
		 FROM gpuyard.gpu_samples WHERE imported GROUP BY 1 ORDER BY 1`)
	assert.Equal(t, []string{"n/index-0 10 09:00 10000 50 1045", "n/index-1 10 09:00 10000 - 1045"}, stored)
}

func TestImportWaitsForTheRecorderAndRidesOutNATS(t *testing.T) {
	t.Parallel()
	nats := testkit.NATS(t)
	b := nats.Bus()

	// The stream holds fewer events than the log has rows, and no recorder runs yet.
	stream, err := b.JetStream().Stream(t.Context(), string(bus.Measurements))
	require.NoError(t, err)
	small := stream.CachedInfo().Config
	small.MaxMsgs = 400
	_, err = b.JetStream().UpdateStream(t.Context(), small)
	require.NoError(t, err)

	importer := testkit.Start(t, "import", save(t, smiLog(300)), "--node", "n", "--nats-url", nats.URL)
	importer.AwaitText("waiting for the recorder")

	nats.Stop()
	nats.Start()
	url := record(t, nats.Bus())

	require.Zero(t, importer.Wait())
	assert.Contains(t, importer.Stderr(), "Assumed this machine's time zone")
	testkit.AwaitValue(t, int64(600), url, "SELECT count(*) FROM gpuyard.gpu_samples")
}

func TestImportRefusesWithTheCause(t *testing.T) {
	t.Parallel()
	log := save(t, smiLog(1))

	for want, c := range map[string]struct {
		code int
		args []string
	}{
		"--node is missing": {code: 2, args: []string{log}},
		"no slash":          {code: 2, args: []string{log, "--node", "a/b"}},
		"unknown time zone": {code: 2, args: []string{log, "--node", "n", "--timezone", "Mars"}},
		"no such file":      {code: 1, args: []string{log + "x", "--node", "n"}},
		"is a directory":    {code: 1, args: []string{t.TempDir(), "--node", "n"}},
		"unpack it as CSV":  {code: 1, args: []string{save(t, "PK\x03\x04"), "--node", "n"}},
		"name them, as in":  {code: 1, args: []string{save(t, "1, 2\n"), "--node", "n"}},
	} {
		_, stderr, code := testkit.Run(t, append([]string{"import", "--dry-run"}, c.args...)...)
		assert.Equal(t, c.code, code, want)
		assert.Contains(t, stderr, want)
	}
}

// BenchmarkImport times the command from its start until the recorder has stored every row.
func BenchmarkImport(b *testing.B) {
	const ticks = 150_000
	nats := testkit.NATS(b)
	url := record(b, nats.Bus())
	log := save(b, smiLog(ticks))

	nodes := 0
	for b.Loop() {
		nodes++
		testkit.Output(b, "import", log, "--node", fmt.Sprint("n", nodes), "--nats-url", nats.URL)
		testkit.AwaitValue(b, int64(nodes*2*ticks), url, "SELECT count(*) FROM gpuyard.gpu_samples")
	}
	b.ReportMetric(float64(nodes*2*ticks)/b.Elapsed().Seconds(), "rows/s")
}
