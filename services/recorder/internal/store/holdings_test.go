package store

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

func TestAWorkloadIsExactInWhateverOrderItsTicksArrive(t *testing.T) {
	s, _ := migrated(t)
	ctx := t.Context()
	writer := s.NewWriter()
	rapid.Check(t, func(t *rapid.T) {
		workload := "user:ada/" + rand.Text()
		minutes := rapid.SliceOfNDistinct(rapid.IntRange(0, 200), 1, 4, rapid.ID).Draw(t, "minutes")

		var first, last time.Time
		var peak int64
		var label string
		for i, minute := range minutes {
			m := tick("a", noon.Add(time.Duration(minute)*time.Minute), false)
			memory := rapid.Int64Range(1, 2).Draw(t, "memory")
			team := rapid.SampledFrom([]string{"x", "y"}).Draw(t, "team")
			m.Processes[0].Workload = &workload
			m.Processes[0].MemoryUsed = new(events.Bytes(memory))
			m.Workloads = []events.Workload{{Workload: workload, Labels: map[string]string{"team": team}}}
			_, err := writer.Write(ctx, messages(t, m))
			require.NoError(t, err)

			peak = max(peak, memory)
			if i == 0 || m.Time().Before(first) {
				first = m.Time()
			}
			if m.Time().After(last) {
				last = m.Time()
				label = team
			}
		}

		var got string
		require.NoError(t, s.pool.QueryRow(ctx, `SELECT (first_seen = $2, last_seen = $3, peak_memory_bytes, labels)::text
			FROM gpuyard.workloads WHERE workload = $1`, workload, first, last).Scan(&got))
		require.Equal(t, fmt.Sprintf("(t,t,%d,{team=%s})", peak, label), got)
	})
}

func TestAHoldingWithNoNewsIsNotWrittenAndStillEndsAtItsLastSample(t *testing.T) {
	s, url := migrated(t)
	writer := s.NewWriter()
	last := noon.Add(3 * time.Hour)
	for _, node := range []string{"lapsed", "open"} {
		write(t, writer, tick(node, noon, false))
		write(t, writer, tick(node, last, false))
	}
	require.Equal(t, 2, count(t, url, `gpuyard_store.holdings WHERE last_seen = $1`, noon))

	testkit.Exec(t, url, `UPDATE gpuyard_store.holdings SET open_until = now() WHERE node = 'lapsed'`)
	_, err := s.Expire(t.Context(), noon, keep)
	require.NoError(t, err)
	require.Equal(t, 1, count(t, url, `gpuyard_store.holdings WHERE last_seen = $1 AND open_until IS NULL`, last))

	_, err = s.Expire(t.Context(), noon.Add(keep.Samples+day), keep)
	require.NoError(t, err)
	require.Zero(t, count(t, url, `gpuyard.process_samples`))
	require.Equal(t, 2, count(t, url, `gpuyard_store.exact_holdings WHERE last_sample = $1`, last))
}

func TestAWorkloadHasTheUserOfItsLatestSample(t *testing.T) {
	s, url := migrated(t)
	writer := s.NewWriter()
	for minute, user := range []string{"ada", "bob", "ada"} {
		m := tick("a", noon.Add(time.Duration(minute)*time.Minute), false)
		m.Processes[0].UserName = &user
		write(t, writer, m)
	}
	require.Equal(t, "ada", testkit.Value[string](t, url, `SELECT user_name FROM gpuyard.workloads`))
}

func TestAForgottenGrantLastsUntilItsLastProcessThoughItsHoldingLags(t *testing.T) {
	s, _ := migrated(t)
	writer := s.NewWriter()
	process := func(grant string, at time.Time) {
		m := tick("a", at, false)
		m.Processes[0].GrantID = &grant
		write(t, writer, m)
	}

	write(t, writer, step("running", events.GrantGranted, 0), step("ended", events.GrantGranted, 0))
	process("ended", noon)
	process("ended", noon.Add(3*time.Minute))
	process("running", noon)
	process("running", time.Now())

	endAllMissing(t, s)
	require.Equal(t, []string{"0-"}, spansOf(t, s, "running"))
	require.Equal(t, []string{"0-3"}, spansOf(t, s, "ended"))
}
