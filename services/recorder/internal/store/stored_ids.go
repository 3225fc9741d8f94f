package store

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// An eventKey identifies an event, however often and by whatever path it is delivered.
// Each series has a table of the keys of its events, which are its stored ids.
type eventKey struct {
	timeUS int64
	id     [16]byte
}

// duplicateWindow is how long a writer expects more duplicates after it met one, since they come in runs.
const duplicateWindow = 10 * time.Second

func (w *Writer) expectDuplicates() { w.duplicatesUntil = time.Now().Add(duplicateWindow) }

// storeIDs adds sorted entries to the stored ids, and returns those that were not there yet.
//
// Duplicates are rare, and COPY costs less than half of INSERT ... ON CONFLICT. So unless it
// expects some, it copies the ids, and a duplicate fails the transaction with uniqueViolation.
func (w *Writer) storeIDs(ctx context.Context, tx pgx.Tx, entries []entry) ([]entry, error) {
	if time.Now().After(w.duplicatesUntil) {
		err := eachSeries(entries, func(run []entry) error { return w.copyIDs(ctx, tx, run) })
		return entries, err
	}

	var fresh []entry
	err := eachSeries(entries, func(run []entry) error {
		inserted, err := insertIDs(ctx, tx, run)
		fresh = append(fresh, inserted...)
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
	w.ids.Reset()
	for _, e := range run {
		w.ids.Row()
		w.ids.Time("time", e.key.timeUS)
		w.ids.UUID("id", e.key.id)
	}
	return copyInto(ctx, tx, run[0].series.idTable(), &w.ids)
}

// insertIDs stores the ids of one series' entries, and returns the entries that were not there yet.
func insertIDs(ctx context.Context, tx pgx.Tx, run []entry) ([]entry, error) {
	times := make([]time.Time, len(run))
	ids := make([][16]byte, len(run))
	for i, e := range run {
		times[i] = time.UnixMicro(e.key.timeUS)
		ids[i] = e.key.id
	}

	// ForEachRow returns the query's error.
	rows, _ := tx.Query(ctx, `INSERT INTO `+qualified(run[0].series.idTable())+` (time, id)
		SELECT * FROM unnest($1::timestamptz[], $2::uuid[]) ORDER BY 1, 2
		ON CONFLICT DO NOTHING RETURNING time, id`, times, ids)
	var (
		at time.Time
		id [16]byte
	)
	inserted := make(map[eventKey]bool, len(run))
	_, err := pgx.ForEachRow(rows, []any{&at, &id}, func() error {
		inserted[eventKey{timeUS: at.UnixMicro(), id: id}] = true
		return nil
	})

	isDuplicate := func(e entry) bool { return !inserted[e.key] }
	return slices.DeleteFunc(slices.Clone(run), isDuplicate), err
}
