package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Devices and holdings may be there already, which COPY does not allow for. They go as a binary array
// for each column, and unnest in a select list reads those side by side with no copy between.
const (
	insertDevices = `INSERT INTO gpuyard_store.devices
		SELECT
			unnest($1::bigint[]) AS key,
			unnest($2::text[]) AS node,
			unnest($3::text[]) AS gpu_id,
			unnest($4::text[]) AS parent_gpu_id,
			unnest($5::text[]) AS vendor,
			unnest($6::bigint[]) AS device_index,
			unnest($7::text[]) AS gpu_name,
			unnest($8::text[]) AS pci_address,
			unnest($9::boolean[]) AS simulated,
			unnest($10::boolean[]) AS imported,
			unnest($11::text[]) AS driver_version,
			unnest($12::boolean[]) AS integrated,
			unnest($13::boolean[]) AS shared_memory
		ON CONFLICT DO NOTHING`

	// mergeHoldings keeps the latest that is known of each holding, in whatever order its ticks arrive.
	mergeHoldings = `INSERT INTO gpuyard_store.holdings AS h
		SELECT
			unnest($1::bigint[]) AS key,
			unnest($2::text[]) AS node,
			unnest($3::text[]) AS gpu_id,
			unnest($4::text[]) AS parent_gpu_id,
			unnest($5::text[]) AS vendor,
			unnest($6::bigint[]) AS device_index,
			unnest($7::text[]) AS workload,
			unnest($8::text[]) AS user_name,
			unnest($9::text[]) AS program,
			unnest($10::text[]) AS grant_id,
			unnest($11::text[]) AS source,
			unnest($12::boolean[]) AS simulated,
			unnest($13::boolean[]) AS imported,
			unnest($14::text[]) AS controller,
			unnest($15::text[])::text[] AS labels,
			unnest($16::timestamptz[]) AS first_seen,
			unnest($17::timestamptz[]) AS last_seen,
			unnest($18::bigint[]) AS interval_ms,
			unnest($19::bigint[]) AS peak_memory_bytes,
			unnest($20::bigint[]) AS grant_peak_bytes,
			now() + $21::bigint * interval '1 microsecond' AS open_until
		ON CONFLICT (key) DO UPDATE SET
			controller = CASE
				WHEN excluded.last_seen >= h.last_seen THEN coalesce(excluded.controller, h.controller)
				ELSE coalesce(h.controller, excluded.controller)
			END,
			labels = CASE
				WHEN excluded.last_seen >= h.last_seen THEN coalesce(excluded.labels, h.labels)
				ELSE coalesce(h.labels, excluded.labels)
			END,
			interval_ms = CASE WHEN excluded.last_seen >= h.last_seen THEN excluded.interval_ms ELSE h.interval_ms END,
			first_seen = least(h.first_seen, excluded.first_seen),
			last_seen = greatest(h.last_seen, excluded.last_seen),
			peak_memory_bytes = greatest(h.peak_memory_bytes, excluded.peak_memory_bytes),
			grant_peak_bytes = greatest(h.grant_peak_bytes, excluded.grant_peak_bytes),
			open_until = excluded.open_until`

	// settleHoldings makes last_seen exact in the holdings that no recorder has renewed, and closes those. It does the
	// first also in the open ones that were last written before $1, whose samples may be about to expire.
	// One that a writer has locked is being made exact.
	settleHoldings = `WITH due AS (
			SELECT key FROM gpuyard_store.holdings
			WHERE open_until < now() OR open_until IS NOT NULL AND last_seen < $1
			FOR UPDATE SKIP LOCKED
		)
		UPDATE gpuyard_store.holdings h
		SET last_seen = greatest(h.last_seen, (SELECT last_sample FROM gpuyard_store.exact_holdings e WHERE e.key = h.key)),
			open_until = CASE WHEN h.open_until >= now() THEN h.open_until END
		FROM due
		WHERE h.key = due.key`
)

// noteSamples marks the samples' hours dirty, and stores the devices and holdings that they refer to.
// It comes last in a batch, and goes in the order of the keys, so that writers lock the rows that they
// share only briefly and cannot deadlock.
func (w *Writer) noteSamples(ctx context.Context, tx pgx.Tx, entries []entry) error {
	marks := marksOf(entries)
	if len(marks) == 0 {
		return nil
	}

	var batch pgx.Batch
	for _, m := range marks {
		batch.Queue(insertMark, m.Start(), m.Imported, m.nodes, m.earliest)
	}
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}

	if err := execArrays(ctx, tx, insertDevices, w.rows.NewDevices()); err != nil {
		return err
	}
	return execArrays(ctx, tx, mergeHoldings, w.rows.Holdings(time.Now()))
}

// execArrays runs a statement whose arguments are arrays in PostgreSQL's binary form, unless there are none.
func execArrays(ctx context.Context, tx pgx.Tx, statement string, arrays [][]byte) error {
	if arrays == nil {
		return nil
	}
	prepared, err := tx.Prepare(ctx, statement, statement) // once for each connection
	if err != nil {
		return err
	}
	_, err = tx.Conn().PgConn().ExecPrepared(ctx, prepared.Name, arrays, []int16{pgx.BinaryFormatCode}, nil).Close()
	return err
}
