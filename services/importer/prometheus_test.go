package importer_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/services/importer"
)

var historyStart = time.Date(2025, 3, 2, 10, 0, 0, 0, time.UTC)

// historyRows is six hours of one GPU, at a sample a minute.
const historyRows = 360

// history serves those samples. It answers each query with all of them up to its time, which the import must sort out.
type history struct {
	importer.PrometheusConfig
	notes testkit.LockedBuffer
	// stallAfter is the time in Unix seconds past which a query gets no answer, or 0.
	stallAfter atomic.Int64
}

func newHistory(t *testing.T) *history {
	h := &history{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		end, _ := strconv.ParseInt(r.FormValue("time"), 10, 64)
		if limit := h.stallAfter.Load(); limit > 0 && end > limit {
			<-r.Context().Done()
			return
		}

		var pairs []string
		for at := historyStart.Unix(); at <= end; at += 60 {
			pairs = append(pairs, fmt.Sprintf(`[%d,"3"]`, at))
		}
		fmt.Fprintf(w, `{"status":"success","data":{"resultType":"matrix","result":[
			{"metric":{"__name__":"DCGM_FI_DEV_GPU_UTIL","Hostname":"n","UUID":"GPU-a"},"values":[%s]}]}}`, strings.Join(pairs, ","))
	}))
	t.Cleanup(server.Close)

	h.Server.URL = server.URL
	h.Since = historyStart
	h.Until = historyStart.Add(historyRows * time.Minute)
	h.StateDir = t.TempDir()
	h.Notes = &h.notes
	return h
}

// publishTo has the import use a new stream, whose events a stand-in for the recorder acknowledges.
func (h *history) publishTo(t *testing.T) *bus.Bus {
	nats := testkit.NATS(t)
	h.Connect = func() (*bus.Bus, error) { return bus.Connect(bus.Options{URL: nats.URL, Log: testkit.Log(t)}) }

	b := nats.Bus()
	consumer, err := b.JetStream().CreateConsumer(t.Context(), string(bus.Measurements),
		jetstream.ConsumerConfig{Durable: bus.RecorderConsumer})
	require.NoError(t, err)

	consuming, err := consumer.Consume(func(m jetstream.Msg) { _ = m.Ack() })
	require.NoError(t, err)
	t.Cleanup(consuming.Stop)
	return b
}

func stored(t *testing.T, b *bus.Bus) uint64 {
	state, err := b.State(t.Context(), bus.Measurements)
	require.NoError(t, err)
	return state.Messages
}

// interrupt stops an import once it has published more than an hour.
func (h *history) interrupt(t *testing.T, b *bus.Bus) error {
	h.stallAfter.Store(historyStart.Add(3 * time.Hour).Unix())
	defer h.stallAfter.Store(0)

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		_, err := importer.RunPrometheus(ctx, h.PrometheusConfig)
		ended <- err
	}()

	testkit.Await(t, func() error {
		if count := stored(t, b); count < 70 {
			return fmt.Errorf("the stream has %d events", count)
		}
		return nil
	})
	cancel()
	return testkit.Receive(t, ended)
}

func (h *history) run(t *testing.T) (rows int) {
	summary, err := importer.RunPrometheus(t.Context(), h.PrometheusConfig)
	require.NoError(t, err)
	return summary.Rows
}

func TestAnInterruptedImportGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	h := newHistory(t)
	b := h.publishTo(t)
	require.ErrorContains(t, h.interrupt(t, b), "interrupted\nThe same command goes on from ")

	// As with --since 30d, the range begins a little later the second time.
	h.Since = h.Since.Add(90 * time.Second)
	assert.Less(t, h.run(t), historyRows-60)
	assert.EqualValues(t, historyRows, stored(t, b))
	assert.Contains(t, h.notes.String(), "Going on from ")
	assert.Contains(t, h.notes.String(), "No series names a pod or a job")

	assert.Equal(t, historyRows-2, h.run(t), "a finished import keeps no place")
}

func TestAnotherImportDoesNotTakeOverThePlace(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*testing.T, *history){
		"an earlier start": func(_ *testing.T, h *history) { h.Since = h.Since.Add(-time.Hour) },
		"another selector": func(_ *testing.T, h *history) { h.Selector = `job="a"` },
		"another tenant":   func(_ *testing.T, h *history) { h.Server.Tenant = "a" },
		"another stream":   func(t *testing.T, h *history) { h.publishTo(t) },
		"a damaged file": func(t *testing.T, h *history) {
			files, _ := filepath.Glob(filepath.Join(h.StateDir, "*"))
			require.Len(t, files, 1)
			require.NoError(t, os.Truncate(files[0], 20))
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHistory(t)
			require.Error(t, h.interrupt(t, h.publishTo(t)))

			change(t, h)
			assert.Equal(t, historyRows, h.run(t))
		})
	}
}

func TestAnImportThatCannotKeepItsPlaceSaysWhereToGoOn(t *testing.T) {
	t.Parallel()
	h := newHistory(t)
	h.StateDir = filepath.Join(os.DevNull, "state")

	assert.ErrorContains(t, h.interrupt(t, h.publishTo(t)), "run the command again with --since 2025-03-02T1")
}

func TestPreviewPrometheusPrintsTheRange(t *testing.T) {
	h := newHistory(t)
	h.Since = historyStart.Add(7 * time.Minute)
	h.Until = historyStart.Add(9 * time.Minute)

	var out strings.Builder
	require.NoError(t, importer.PreviewPrometheus(t.Context(), h.PrometheusConfig, &out, render.FormatCSV))
	assert.Equal(t, []string{
		"2025-03-02T10:07:00Z,n/GPU-a,60000,3,,,,,,",
		"2025-03-02T10:08:00Z,n/GPU-a,60000,3,,,,,,",
	}, strings.Fields(out.String())[1:])
}
