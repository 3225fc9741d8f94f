package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/textfile"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/planner"
)

// Trace is demand from a CSV file, laid over GPUs that are all alike.
type Trace struct {
	// Path names the file, or is "-" for standard input.
	Path string
	// GPUs is how many GPUs there are.
	GPUs int
	// GPUsPerNode is how many of them share a node.
	GPUsPerNode int
	// GPUBytes is the memory of each.
	GPUBytes int64
}

func (t Trace) play(ctx context.Context, _ bool, step func(*planner.ReplayFrame)) error {
	input, err := textfile.Open(t.Path)
	if err != nil {
		return err
	}
	defer input.Close()

	frames, err := planner.ReadTrace(input, t.GPUs, t.GPUsPerNode, t.GPUBytes)
	if err != nil {
		return fmt.Errorf("%s: %w", t.Path, err)
	}

	for frame := range frames {
		step(frame)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

func (Trace) prices(context.Context) (prices, error) { return prices{}, nil }

// labelTime gives the time since the trace began, which its frames date to 1970.
func (Trace) labelTime(t time.Time) string { return units.FormatSpan(t.Sub(time.Unix(0, 0))) }

// History is demand from the trends in the database, on the GPUs that were recorded.
type History struct {
	// DatabaseURL is only read.
	DatabaseURL string
	// Since is the start of the range.
	Since time.Time
	// Until is its end.
	Until time.Time
	// Notes is told how much was replayed.
	Notes io.Writer
}

func (h History) play(ctx context.Context, consolidating bool, step func(*planner.ReplayFrame)) error {
	db, err := query.Open(ctx, h.DatabaseURL, 0) // a long history may take any time
	if err != nil {
		return err
	}
	defer db.Close()

	windows := 0
	recording := planner.Recording{Consolidating: consolidating, Play: func(frame *planner.ReplayFrame) {
		windows++
		step(frame)
	}}
	simulated := false
	err = db.RecordedLoads(ctx, h.Since, h.Until, func(load *query.RecordedLoad) error {
		simulated = simulated || load.Simulated
		addLoad(&recording, load)
		return nil
	})
	if err != nil {
		return err
	}
	recording.Flush()

	if windows == 0 {
		return errors.New("no trend of that time has a GPU's utilisation and memory: " +
			"check that `gpuyard trends` and the recorder run, or give an earlier --since")
	}
	fmt.Fprintf(h.Notes, "Replayed %d recorded windows.\n", windows)
	if consolidating {
		fmt.Fprintln(h.Notes, "MIG slices, and GPUs whose utilisation or memory is unknown, are not counted.")
	}
	if simulated {
		fmt.Fprintln(h.Notes, "They include simulated GPUs.")
	}
	return nil
}

func (h History) prices(ctx context.Context) (prices, error) {
	db, err := query.Open(ctx, h.DatabaseURL, 0)
	if err != nil {
		return nil, err
	}
	defer db.Close()

	return db.PricesByName(ctx)
}

func (History) labelTime(t time.Time) string { return t.Local().Format("2006-01-02 15:04 MST") }

// addLoad adds one recorded row, which describes either a workload or a whole GPU.
func addLoad(recording *planner.Recording, load *query.RecordedLoad) {
	if load.Workload != "" {
		recording.AddWorkload(load.Time, planner.ReplaySample{
			Workload: load.Workload,
			Home:     load.GPUID,
			Percent:  load.Percent,
			Bytes:    load.Bytes,
		})
		return
	}

	gpu := planner.ReplayGPU{
		ID:        load.GPUID,
		Node:      load.Node,
		Model:     load.Model,
		Vendor:    events.Vendor(load.Vendor),
		Simulated: load.Simulated,
		Bytes:     load.TotalBytes,
	}
	window := time.Duration(load.WindowMS) * time.Millisecond
	recording.AddGPU(load.Time, window, gpu, load.Percent, load.Bytes)
}
