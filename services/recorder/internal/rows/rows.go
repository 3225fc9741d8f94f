// Package rows turns events into the rows of the tables in gpuyard_store. It does no I/O.
package rows

import (
	"iter"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// Batch holds the rows of some events. The zero value is empty and ready.
type Batch struct {
	live, imported                      history
	faults, routing, grants, migrations pgcopy.Buffer

	devices  deviceSet
	holdings holdingSet
	key      hasher
	arrays   pgcopy.Buffer
}

// history holds the tables that keep live and imported rows apart.
type history struct{ gpus, processes, allocations, trends pgcopy.Buffer }

func (b *Batch) history(e *events.Envelope) *history {
	if e.Imported {
		return &b.imported
	}
	return &b.live
}

// Tables yields each table's name and rows, in the order in which writers must lock them.
func (b *Batch) Tables() iter.Seq2[string, *pgcopy.Buffer] {
	return func(yield func(string, *pgcopy.Buffer) bool) {
		_ = yield("gpu_samples_live", &b.live.gpus) &&
			yield("process_samples_live", &b.live.processes) &&
			yield("allocation_samples_live", &b.live.allocations) &&
			yield("gpu_samples_imported", &b.imported.gpus) &&
			yield("process_samples_imported", &b.imported.processes) &&
			yield("allocation_samples_imported", &b.imported.allocations) &&
			yield("trends_imported", &b.imported.trends) &&
			yield("trends_live", &b.live.trends) &&
			yield("routing_records", &b.routing) &&
			yield("gpu_faults", &b.faults) &&
			yield("grants", &b.grants) &&
			yield("migrations", &b.migrations)
	}
}

// Sort orders samples by their device or holding. PostgreSQL then walks that index once from end to end,
// where it would jump about, which saves it a sixth of its time. Add no more events before a Reset.
func (b *Batch) Sort() {
	for _, table := range b.Tables() {
		table.Sort()
	}
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() {
	for _, table := range b.Tables() {
		table.Reset()
	}
	clear(b.devices.fresh)
	clear(b.holdings.byKey)
	clear(b.holdings.all)
	b.holdings.all = b.holdings.all[:0]
}

// beginArrays starts one row whose fields are the columns of many.
func (b *Batch) beginArrays() *pgcopy.Buffer {
	b.arrays.Reset()
	b.arrays.Row()
	return &b.arrays
}

func orNull(text *string) *string {
	if *text == "" {
		return nil
	}
	return text
}
