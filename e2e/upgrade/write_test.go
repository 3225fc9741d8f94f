//go:build fixture

package upgrade

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/sim"
	"github.com/gpuyard/gpuyard/internal/stack"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/client/grants"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestWriteFixture(t *testing.T) {
	fixture := filepath.Join("testdata", os.Getenv("GPUYARD_FIXTURE"))
	dir := t.TempDir()
	require.NoDirExists(t, fixture, "name a new fixture in GPUYARD_FIXTURE")
	require.NoError(t, os.MkdirAll(filepath.Join(fixture, "events"), 0o755))
	fill(t, dir, goldenEvents(t, fixture))

	local, err := stack.StartLocal(t.Context(), stack.LocalConfig{Dir: dir, Log: testkit.Log(t)})
	require.NoError(t, err)
	b := testkit.Connect(t, local.NATSURL(access.Admin))
	require.NoError(t, b.Publish(t.Context(), history("streamed")...))

	// With an age limit, the events would age out of the fixture.
	for _, name := range bus.Streams() {
		stream, err := b.JetStream().Stream(t.Context(), string(name))
		require.NoError(t, err)
		config := stream.CachedInfo().Config
		config.MaxAge = 0
		config.MaxBytes = 16 << 20
		_, err = b.JetStream().UpdateStream(t.Context(), config)
		require.NoError(t, err)
	}

	writeRows(t, fixture, local.DatabaseURL)
	run(t, postgresTool(t, "pg_dump"), "--format=custom", "--file="+filepath.Join(fixture, "database.dump"), local.DatabaseURL)
	local.Stop()

	// NATS has stopped, so these events stay in the spool.
	publisher, err := b.NewPublisher(bus.PublisherConfig{
		Source:   events.NewSource("fixture"),
		SpoolDir: filepath.Join(dir, "spool/producer"),
	})
	require.NoError(t, err)
	stop := testkit.Go(t, publisher.Run)
	for _, e := range history("spooled") {
		publisher.Send(e)
	}
	stop()

	tarball := filepath.Join(fixture, "folder.tar.gz")
	run(t, "tar", "--exclude=./postgres/data", "--exclude=./postgres/log*", "-czf", tarball, "-C", dir, ".")
}

func history(node string) (all []events.Event) {
	fleet := sim.NewFleet(sim.FleetConfig{Nodes: 1, GPUs: gpusPerNode, Name: node})
	for tick := range ticks {
		all = append(all, fleet.Tick(time.Date(2026, 6, 1, 12, tick, 0, 0, time.UTC), time.Minute)...)
	}
	return all
}

// goldenEvents writes the example of each type to the fixture in both encodings, and returns the events.
func goldenEvents(t *testing.T, fixture string) (all []events.Event) {
	for _, eventType := range events.Types() {
		text := read(t, "../../schemas", string(eventType)+".example.json")
		e, err := events.Unmarshal(text, "application/json")
		require.NoError(t, err)
		packed, err := events.Marshal(e)
		require.NoError(t, err)

		require.NoError(t, os.WriteFile(filepath.Join(fixture, "events", string(eventType)+".json"), text, 0o644))
		require.NoError(t, os.WriteFile(filepath.Join(fixture, "events", string(eventType)+".msgpack"), packed, 0o644))
		all = append(all, e)
	}
	return all
}

// fill runs `up`, and leaves something in every table and in admission's ledger.
func fill(t *testing.T, dir string, golden []events.Event) {
	d := testkit.Up(t, dir, keepAll...)
	b := testkit.Connect(t, d.NATSURL)
	require.NoError(t, b.Publish(t.Context(), append(history("stored"), golden...)...))
	_, err := b.JetStream().Publish(t.Context(), events.Filter(events.TypeFault, "stored"), []byte("no event"))
	require.NoError(t, err)

	log := filepath.Join(t.TempDir(), "log.csv")
	const logText = "timestamp, index, utilization.gpu [%]\n2026/05/01 08:00:00, 0, 7 %\n2026/05/01 08:00:05, 0, 9 %\n"
	require.NoError(t, os.WriteFile(log, []byte(logText), 0o600))
	testkit.Output(t, d.Env, "import", log, "--node", "imported", "--timezone", "UTC")

	live := sim.NewFleet(sim.FleetConfig{Nodes: 1, GPUs: sim.PartFree + 1, Name: "granted"})
	require.NoError(t, b.Publish(t.Context(), live.Tick(time.Now(), time.Minute)...))
	testkit.Await(t, func() error {
		decision, err := client.Over(b, nil).Ask(t.Context(), grants.Request{
			RequestID:      events.NewID(),
			UserName:       "team",
			Workload:       "run:team/kept",
			Node:           "granted",
			Bytes:          1 << 30,
			AllowSimulated: true,
		})
		if err == nil && decision.State != grants.Granted {
			err = fmt.Errorf("not granted: %s", decision.Reason)
		}
		return err
	})
	testkit.Output(t, d.Env, "drain", "granted/0", "--reason", "fan is loud")

	testkit.Output(t, d.Env, "db", "team", "vision", "--user", "ada", "--scope", "vision")
	testkit.Output(t, d.Env, "db", "team", "speech", "--user", "bo", "--from", "2026-06")
	testkit.Output(t, d.Env, "db", "price", "H100", "2.49")
	testkit.Output(t, d.Env, "db", "price", "H100", "1.99", "--from", "2026-06")
	require.NoError(t, b.Publish(t.Context(), closedFinding(golden)))

	testkit.AwaitValue(t, true, d.DatabaseURL, `SELECT EXISTS (SELECT FROM gpuyard.grants WHERE action = 'drained')
		AND EXISTS (SELECT FROM gpuyard.trends WHERE node = 'stored')
		AND EXISTS (SELECT FROM gpuyard.findings WHERE `+settled["findings"]+`)
		AND EXISTS (SELECT FROM gpuyard.jobs WHERE `+settled["jobs"]+`)
		AND NOT EXISTS (SELECT FROM gpuyard_store.dirty_hours WHERE hour < now() - interval '1 day')`)

	// The fixture has packed blocks, and a late event's beside them as it was written.
	testkit.Output(t, d.Env, "db", "pack")
	late := sim.NewFleet(sim.FleetConfig{Nodes: 1, GPUs: gpusPerNode, Name: "late"})
	require.NoError(t, b.Publish(t.Context(), late.Tick(time.Date(2026, 6, 1, 13, 0, 0, 0, time.UTC), time.Minute)...))
	testkit.AwaitValue(t, gpusPerNode, d.DatabaseURL, `SELECT count(*) FROM gpuyard.gpu_samples WHERE node = 'late'`)
	require.Zero(t, d.Stop())
}

// closedFinding returns the end of the finding that is among the events.
func closedFinding(all []events.Event) *events.Finding {
	isFinding := func(e events.Event) bool { return e.Head().Type == events.TypeFinding }
	finding := *all[slices.IndexFunc(all, isFinding)].(*events.Finding)

	finding.ID = events.NewID()
	finding.Sequence = new(*finding.Sequence + 1)
	finding.TimeUnixUS += time.Hour.Microseconds()
	finding.State = events.FindingClosed
	finding.ClosedUnixUS = new(finding.TimeUnixUS)
	finding.Resolution = new("The job has ended.")
	return &finding
}

// settled picks the rows that time cannot change, in the views that have others too.
var settled = map[string]string{
	"findings": "closed IS NOT NULL",
	"jobs":     "exit_code IS NOT NULL",
}

func writeRows(t *testing.T, fixture, databaseURL string) {
	views := map[string]json.RawMessage{}
	for _, view := range []string{
		"gpu_samples", "gpu_readings", "actions", "process_samples", "allocation_samples", "gpu_faults", "trends", "routing_records", "requests",
		"grants", "schedules", "migrations", "dead_letters", "gpu_hourly", "workload_hourly",
		"findings", "jobs", "team_members", "price_history",
	} {
		condition := cmp.Or(settled[view], "true")
		views[view] = testkit.Value[[]byte](t, databaseURL, "SELECT jsonb_agg(v)::text FROM gpuyard."+view+" v WHERE "+condition)
		require.NotEmpty(t, views[view], view)
	}

	text, err := json.Marshal(views)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(fixture, "rows.json"), append(text, '\n'), 0o644))
}
