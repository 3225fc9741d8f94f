package query

import (
	"context"
	"time"

	"github.com/gpuyard/gpuyard/internal/render"
)

// NoOwner is the name of the usage row that holds what no owner held.
const NoOwner = "(no owner)"

// UsageRow is a row of gpuyard.usage. Nil is unknown.
type UsageRow struct {
	// Name is nil for owners that lack the user or label that is grouped by.
	Name *string
	// GPUHours is the row's part of the fleet's measured time, held or not.
	GPUHours           float64
	AllocatedGPUHours  *float64
	UsedGPUHours       *float64
	UtilizationPercent *float64
	MemoryGiBHours     *float64
	PeakMemoryBytes    *int64
	EnergyKWh          *float64
	Cost               *float64
	UnusedCost         *float64
	Simulated          bool
}

// IdleRow is a row of gpuyard.idle. Nil is unknown.
type IdleRow struct {
	Workload       *string
	UserName       *string
	GPUs           int64
	IdleGPUHours   float64
	LongestSeconds float64
	// IdleSince is nil unless the owner is still idle at the end of the range.
	IdleSince   *time.Time
	MemoryBytes *int64
	Cost        *float64
	GPUIDs      []string
	Simulated   bool
}

// Usage returns used against allocated GPU time: real rows before simulated ones, and the largest first.
func (db *DB) Usage(ctx context.Context, o ReportOptions) ([]UsageRow, error) {
	return typedReport[UsageRow](ctx, db, "usage", o)
}

// Idle returns the owners that held GPUs without using them, in the same order.
func (db *DB) Idle(ctx context.Context, o ReportOptions) ([]IdleRow, error) {
	return typedReport[IdleRow](ctx, db, "idle", o)
}

// typedReport runs a report by name, and fills a struct from each row.
func typedReport[Row any](ctx context.Context, db *DB, name string, o ReportOptions) ([]Row, error) {
	r, err := checkedReport(name, o)
	if err != nil {
		return nil, err
	}
	sql, args := r.statement(o)
	return collect[Row](ctx, db, sql, args...)
}

// Prices returns the price of a GPU-hour on each model.
func (db *DB) Prices(ctx context.Context) (render.Table, error) {
	return db.Table(ctx, "SELECT model, price_per_gpu_hour FROM gpuyard.prices ORDER BY model")
}

// ModelPrices returns each model that has been seen, with the price that applies to it.
func (db *DB) ModelPrices(ctx context.Context) (render.Table, error) {
	return db.Table(ctx, `
		SELECT gpu_name, count(*) AS gpus, gpuyard.price(gpu_name) AS price_per_gpu_hour, simulated
		FROM gpuyard.gpus
		WHERE parent_gpu_id IS NULL
		GROUP BY gpu_name, simulated
		ORDER BY simulated, gpu_name`)
}
