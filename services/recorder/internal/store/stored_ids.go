package store

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// An eventKey identifies an event, however often and by whatever path it is delivered.
// Each series keeps the keys of its events, which are its stored ids.
type eventKey struct {
	timeUS int64
	id     [16]byte
}

// duplicateWindow is how long a writer expects more duplicates after it met one, since they come in runs.
const duplicateWindow = 10 * time.Second

func (w *Writer) expectDuplicates() { w.duplicatesUntil = time.Now().Add(duplicateWindow) }

// storeIDs returns those of the sorted entries that are not stored yet. It adds them to the stored ids, except where
// their blocks will.
//
// Duplicates are rare, and looking for them costs more than a COPY. So unless it expects some, it takes all for new,
// and a duplicate fails the transaction.
func (w *Writer) storeIDs(ctx context.Context, tx pgx.Tx, entries []entry) ([]entry, error) {
	if time.Now().After(w.duplicatesUntil) {
		err := eachSeries(entries, func(run []entry) error { return w.copyIDs(ctx, tx, run) })
		return entries, err
	}

	var fresh []entry
	err := eachSeries(entries, func(run []entry) error {
		keepNew := insertIDs
		if run[0].series.form == written {
			keepNew = withoutStoredBlocks
		}
		kept, err := keepNew(ctx, tx, run)
		fresh = append(fresh, kept...)
		return err
	})
	if len(fresh) < len(entries) {
		w.expectDuplicates()
	}
	return fresh, err
}

// eachSeries calls do with each run of entries of one series, until it fails.
func eachSeries(entries []entry, do func([]entry) error) error {
	for len(entries) > 0 {
		n := 1
		for n < len(entries) && entries[n].series == entries[0].series {
			n++
		}
		if err := do(entries[:n]); err != nil {
			return err
		}
		entries = entries[n:]
	}
	return nil
}

// copyIDs stores the ids of one series' entries, and fails if any is there already.
func (w *Writer) copyIDs(ctx context.Context, tx pgx.Tx, run []entry) error {
	if run[0].series.form == written {
		return nil
	}

	w.ids.Reset()
	for _, e := range run {
		w.ids.Row()
		w.ids.Time("time", e.key.timeUS)
		w.ids.UUID("event_id", e.key.id)
	}
	return copyInto(ctx, tx, run[0].series.idTable, &w.ids)
}

// insertIDs stores the ids of one series' entries, and returns the entries that were not there yet.
func insertIDs(ctx context.Context, tx pgx.Tx, run []entry) ([]entry, error) {
	times, ids := keyColumns(run)

	// collectKeys returns the query's error.
	rows, _ := tx.Query(ctx, `INSERT INTO `+qualified(run[0].series.idTable)+` (time, event_id)
		SELECT * FROM unnest($1::timestamptz[], $2::uuid[]) ORDER BY 1, 2
		ON CONFLICT DO NOTHING RETURNING time, event_id`, times, ids)
	inserted, err := collectKeys(rows)

	isDuplicate := func(e entry) bool { return !inserted[e.key] }
	return slices.DeleteFunc(slices.Clone(run), isDuplicate), err
}

func keyColumns(run []entry) (times []time.Time, ids [][16]byte) {
	for _, e := range run {
		times = append(times, time.UnixMicro(e.key.timeUS))
		ids = append(ids, e.key.id)
	}
	return times, ids
}

// collectKeys reads rows of a time and an id.
func collectKeys(rows pgx.Rows) (map[eventKey]bool, error) {
	var (
		at time.Time
		id [16]byte
	)
	keys := map[eventKey]bool{}
	_, err := pgx.ForEachRow(rows, []any{&at, &id}, func() error {
		keys[eventKey{timeUS: at.UnixMicro(), id: id}] = true
		return nil
	})
	return keys, err
}
