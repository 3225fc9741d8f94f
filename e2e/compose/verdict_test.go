package compose_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
)

func (c *chaos) checkClocks(t *testing.T) {
	await(t, []probe{c.grants("load-0"), c.trends("load-0")})
	_, err := c.acquire(t, "ahead")
	var refusal *client.Refusal
	require.ErrorAs(t, err, &refusal)
}

func (c *chaos) checkEvents(t *testing.T) {
	c.awaitRecorded(t, c.measurements(t).State.LastSeq)
	stored, missing := c.storedRows(t), 0
	for tick, sent := range c.acknowledged {
		if rows := stored[tick]; rows > 0 {
			require.Equal(t, loadGPUs, rows, "rows of %v", tick)
		} else {
			missing++
			require.WithinRange(t, sent, c.floodFrom.Add(-loadPeriod), c.floodUntil, "%v is lost, and the stream was not full", tick)
		}
	}
	require.Positive(t, missing, "the stream never overflowed")

	// The stream also dropped other publishers' events, so the report lies between two counts.
	const lost = "FROM gpuyard.gaps WHERE source = '" + string(bus.Measurements) + "'"
	testkit.AwaitValue(t, true, c.database, "SELECT coalesce(sum(lost_events), 0) >= $1 "+lost, missing)
	reported := testkit.Value[uint64](t, c.database, "SELECT sum(lost_events)::bigint "+lost)
	assert.LessOrEqual(t, reported, c.dropped)
	assert.Zero(t, testkit.Value[int](t, c.database, "SELECT count(*) FROM gpuyard.gaps WHERE source <> $1", string(bus.Measurements)))
	assert.Zero(t, testkit.Value[int](t, c.database, "SELECT count(*) FROM gpuyard.dead_letters"))
	for view, key := range map[string]string{
		"gpu_samples": "gpu_id, time", "trends": "gpu_id, workload, time", "routing_records": "request_id, pool, time",
		"grants": "grant_id, action, gpu_ids, time", "migrations": "migration_id, step",
	} {
		assert.Zero(t, testkit.Value[int](t, c.database,
			fmt.Sprintf("SELECT count(*) FROM (SELECT FROM gpuyard.%s WHERE time > $1 GROUP BY %s HAVING count(*) > 1) repeats", view, key), c.started), view)
	}
	t.Logf("%d events acknowledged; the full stream dropped %d of them, and %d of all publishers were reported", len(c.acknowledged), missing, reported)
}

func (c *chaos) storedRows(t *testing.T) map[tick]int {
	conn, err := pgx.Connect(t.Context(), c.database)
	require.NoError(t, err)
	defer conn.Close(context.Background())
	rows, err := conn.Query(t.Context(), `SELECT node, (extract(epoch FROM time) * 1e6)::bigint, count(*)
		FROM gpuyard.gpu_samples WHERE node ~ '^(load-|ahead|flood)' GROUP BY 1, 2`)
	require.NoError(t, err)
	stored, key, count := map[tick]int{}, tick{}, 0
	_, err = pgx.ForEachRow(rows, []any{&key.Node, &key.UnixUS, &count}, func() error { stored[key] = count; return nil })
	require.NoError(t, err)
	return stored
}

// checkGrants takes the holders' word for it, and then the record's.
func (c *chaos) checkGrants(t *testing.T) {
	assert.LessOrEqual(t, c.peak, int64(gpuBytes))
	assert.Greater(t, c.peak, int64(gpuBytes/2), "the GPU was never shared")
	for _, action := range []string{"granted", "released"} {
		testkit.AwaitValue(t, len(c.grantIDs), c.database, "SELECT count(*) FROM gpuyard.grants WHERE grant_id = ANY($1) AND action = $2", c.grantIDs, action)
	}
	recorded := testkit.Value[int64](t, c.database, `SELECT max(held)::bigint FROM (
		SELECT sum(CASE action WHEN 'granted' THEN grant_bytes ELSE -grant_bytes END) OVER (ORDER BY time) AS held
		FROM gpuyard.grants WHERE $1 = ANY(gpu_ids) AND action IN ('granted', 'released', 'expired')) steps`, contested)
	assert.LessOrEqual(t, recorded, int64(gpuBytes))
	queued := testkit.Value[int](t, c.database, "SELECT count(*) FROM gpuyard.grants WHERE grant_id = ANY($1) AND action = 'queued'", c.grantIDs)
	assert.Positive(t, queued, "nobody ever had to wait")
	t.Logf("%d grants, %d after a wait; at most %d GiB of %d were held", len(c.grantIDs), queued, recorded>>30, gpuBytes>>30)
}

func (c *chaos) checkJobs(t *testing.T) {
	assert.Empty(t, c.as(t, "ada", "cat /tmp/overlaps 2>/dev/null; true"))
	starts, ran := c.as(t, "ada", "cat /tmp/starts"), 0
	for name, succeeded := range c.jobs {
		want := 0
		if succeeded {
			want, ran = 1, ran+1
		}
		assert.Equal(t, want, strings.Count(starts, name), name)
	}
	assert.Positive(t, ran)

	var moves int
	testkit.Await(t, func() error {
		moves = testkit.Value[int](t, c.database, "SELECT count(*) FROM gpuyard.migrations WHERE node = $1 AND step = 'done'", machineName)
		state := c.as(t, "ada", "echo $(grep -c '^mover ' /tmp/starts) $(flock --nonblock /tmp/mover.lock echo not) running")
		if state != fmt.Sprint(moves+1, " running") {
			return fmt.Errorf("after %d moves the movable job's starts and state are: %s", moves, state)
		}
		return nil
	})
	assert.Positive(t, moves)
	t.Logf("%d of %d jobs ran, once each, and the rest gave up waiting; the movable job moved %d times", ran, len(c.jobs), moves)
}

func (c *chaos) checkRouter(t *testing.T) {
	assert.Empty(t, c.unserved)
	assert.Positive(t, c.served)
	t.Logf("%d requests served, %d failed", c.served, len(c.unserved))
}
