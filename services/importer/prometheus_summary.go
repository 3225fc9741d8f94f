package importer

import (
	"time"

	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/libs/events"
)

// PrometheusSummary describes what one run of an import from Prometheus has published.
type PrometheusSummary struct {
	// Rows counts the samples of GPUs and of MIG slices.
	Rows int

	ownedRows           int
	rowsWithUtilization int
	first               time.Time
	last                time.Time
	nodes               map[string]bool
	gpus                map[string]bool
}

// add takes the measurements in the order of their times.
func (s *PrometheusSummary) add(m *events.Measurement) {
	if s.Rows == 0 {
		s.first = m.Time()
		s.nodes = map[string]bool{}
		s.gpus = map[string]bool{}
	}
	s.last = m.Time()
	s.nodes[m.Node] = true

	for i := range m.Devices {
		d := &m.Devices[i]
		s.Rows++
		if d.ParentGPUID == nil {
			s.gpus[d.GPUID] = true
		}
		if len(d.Allocations) > 0 {
			s.ownedRows++
		}
		if d.ComputeUtilization != nil {
			s.rowsWithUtilization++
		}
	}
}

// Table returns the summary as one row.
func (s PrometheusSummary) Table() render.Table {
	var first, last render.Cell
	if s.Rows > 0 {
		first = render.Time(s.first)
		last = render.Time(s.last)
	}

	table := render.Table{Columns: []string{"nodes", "gpus", "rows", "rows_with_owner", "first", "last"}}
	table.Add(
		render.Int(int64(len(s.nodes))),
		render.Int(int64(len(s.gpus))),
		render.Int(int64(s.Rows)),
		render.Int(int64(s.ownedRows)),
		first,
		last,
	)
	return table
}
