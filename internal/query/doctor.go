package query

import (
	"context"
	"time"
)

// Now returns the database server's clock.
func (db *DB) Now(ctx context.Context) (now time.Time, err error) {
	err = db.pool.QueryRow(ctx, "SELECT clock_timestamp()").Scan(&now)
	return now, advise(err)
}

// LastSample returns the time of a node's latest live sample, or nil if it has none.
func (db *DB) LastSample(ctx context.Context, node string) (last *time.Time, err error) {
	const sql = "SELECT max(last_seen) FROM gpuyard.gpus WHERE node = $1 AND NOT imported"
	err = db.pool.QueryRow(ctx, sql, node).Scan(&last)
	return last, advise(err)
}
