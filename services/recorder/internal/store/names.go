package store

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Devices and holdings may be there already, which COPY does not allow for. They go as a binary array
// for each column, and unnest in a select list reads those side by side with no copy between.
const (
	insertDevices = `INSERT INTO gpuyard_store.devices
		SELECT unnest($1::bigint[]), unnest($2::text[]), unnest($3::text[]), unnest($4::text[]), unnest($5::text[]),
			unnest($6::bigint[]), unnest($7::text[]), unnest($8::text[]), unnest($9::boolean[]), unnest($10::boolean[])
		ON CONFLICT DO NOTHING`

	mergeHoldings = `INSERT INTO gpuyard_store.holdings AS h
		SELECT unnest($1::bigint[]), unnest($2::text[]), unnest($3::text[]), unnest($4::text[]), unnest($5::text[]),
			unnest($6::bigint[]), unnest($7::text[]), unnest($8::text[]), unnest($9::text[]), unnest($10::text[]),
			unnest($11::text[]), unnest($12::boolean[]), unnest($13::boolean[]), unnest($14::text[]), unnest($15::text[])::text[],
			unnest($16::timestamptz[]), unnest($17::timestamptz[]), unnest($18::bigint[]), unnest($19::bigint[]), unnest($20::bigint[])
		ON CONFLICT (key) DO UPDATE SET
			controller = CASE WHEN excluded.last_seen >= h.last_seen THEN coalesce(excluded.controller, h.controller) ELSE coalesce(h.controller, excluded.controller) END,
			labels = CASE WHEN excluded.last_seen >= h.last_seen THEN coalesce(excluded.labels, h.labels) ELSE coalesce(h.labels, excluded.labels) END,
			interval_ms = CASE WHEN excluded.last_seen >= h.last_seen THEN excluded.interval_ms ELSE h.interval_ms END,
			first_seen = least(h.first_seen, excluded.first_seen),
			last_seen = greatest(h.last_seen, excluded.last_seen),
			peak_memory_bytes = greatest(h.peak_memory_bytes, excluded.peak_memory_bytes),
			grant_peak_bytes = greatest(h.grant_peak_bytes, excluded.grant_peak_bytes)`
)

// noteSamples stores what the samples refer to, and marks their hours dirty. It comes last, and in
// the order of the keys, so that writers hold the rows that they share briefly and cannot deadlock.
func (w *Writer) noteSamples(ctx context.Context, tx pgx.Tx, won []entry) error {
	marks := marksOf(won)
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
	return execArrays(ctx, tx, mergeHoldings, w.rows.Holdings())
}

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
