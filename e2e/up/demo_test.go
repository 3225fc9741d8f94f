package up

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/testkit"
)

func TestTheDemoFillsEveryReportAndAnswersACurl(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	d := testkit.Up(t, dir, "--demo")

	// The curl command that `up` suggests works.
	curl := regexp.MustCompile(`curl (\S+) -d '(.*)'`).FindStringSubmatch(d.Stdout())
	require.NotNil(t, curl, d.Stdout())
	response, err := http.Post(curl[1], "application/x-www-form-urlencoded", strings.NewReader(curl[2]))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusOK, response.StatusCode)

	for _, condition := range []string{
		"SELECT min(time) < now() - interval '23 hours' AND bool_and(simulated) FROM gpuyard.gpu_samples",
		"SELECT count(*) > 0 FROM gpuyard.gpu_faults WHERE kind = 'xid' AND code = 79 AND simulated",
		"SELECT count(*) > 0 FROM gpuyard.trends WHERE workload LIKE '%embedder' AND seconds_until_full > 0 AND simulated",
		"SELECT count(*) > 0 FROM gpuyard.migrations WHERE step = 'done' AND simulated",
		"SELECT count(*) > 0 FROM gpuyard.schedules WHERE simulated",
		"SELECT bool_and(simulated) AND count(gpu_ids) > 0 FROM gpuyard.routing_records",
		"SELECT count(*) > 0 FROM gpuyard.migrations WHERE step = 'proposed' AND advice AND simulated",
		"SELECT count(*) = 0 FROM gpuyard.dead_letters",
	} {
		testkit.AwaitValue(t, true, d.DatabaseURL, condition)
	}
	for _, report := range query.Reports() {
		rows := testkit.Output(t, d.Env, "report", report.Name, "--since", "1d", "--json")
		require.Contains(t, rows, `"simulated":true`, report.Name)
	}

	require.Zero(t, d.Stop())
	d = testkit.Up(t, dir, "--demo")
	const countJumps = `SELECT count(*) FROM (
		SELECT time - interval_ms * interval '1ms' <> lag(time) OVER (PARTITION BY gpu_id ORDER BY time) AS jumps
		FROM gpuyard.gpu_samples WHERE node = 'demo-1'
	) t WHERE jumps`
	require.Zero(t, testkit.Value[int](t, d.DatabaseURL, countJumps),
		"a second start neither overlaps the first nor leaves a hole")
}
