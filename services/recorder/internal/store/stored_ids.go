package store

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// An eventKey identifies an event, however often and by whatever path it is delivered.
type eventKey struct {
	timeUS int64
	id     [16]byte
}

// expectDuplicates makes the writer check the stored ids for a while, since duplicates come in runs.
func (w *Writer) expectDuplicates() { w.waryUntil = time.Now().Add(10 * time.Second) }

// claim adds sorted entries to the stored ids, and returns those that were not there yet.
//
// Duplicates are rare, and COPY costs less than half of INSERT ... ON CONFLICT. So unless it
// expects some, it copies the ids, and a duplicate fails the transaction with uniqueViolation.
func (w *Writer) claim(ctx context.Context, tx pgx.Tx, entries []entry) ([]entry, error) {
	if time.Now().After(w.waryUntil) {
		return entries, eachSeries(entries, func(run []entry) error { return w.copyIDs(ctx, tx, run) })
	}
	var won []entry
	err := eachSeries(entries, func(run []entry) error {
		fresh, err := insertIDs(ctx, tx, run)
		won = append(won, fresh...)
		return err
	})
	if len(won) < len(entries) {
		w.expectDuplicates()
	}
	return won, err
}

// eachSeries passes each run of entries of one series.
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

func (w *Writer) copyIDs(ctx context.Context, tx pgx.Tx, run []entry) error {
	w.ids.Reset()
	for _, e := range run {
		w.ids.Row()
		w.ids.Time("time", e.key.timeUS)
		w.ids.UUID("id", e.key.id)
	}
	return copyInto(ctx, tx, run[0].series.idTable(), &w.ids)
}

func insertIDs(ctx context.Context, tx pgx.Tx, run []entry) ([]entry, error) {
	times, ids := make([]time.Time, len(run)), make([][16]byte, len(run))
	for i, e := range run {
		times[i], ids[i] = time.UnixMicro(e.key.timeUS), e.key.id
	}
	inserted, _ := tx.Query(ctx, `INSERT INTO `+qualified(run[0].series.idTable())+` (time, id)
		SELECT * FROM unnest($1::timestamptz[], $2::uuid[]) ORDER BY 1, 2
		ON CONFLICT DO NOTHING RETURNING time, id`, times, ids)
	var (
		at  time.Time
		id  [16]byte
		won = make(map[eventKey]bool, len(run))
	)
	_, err := pgx.ForEachRow(inserted, []any{&at, &id}, func() error {
		won[eventKey{at.UnixMicro(), id}] = true
		return nil
	})
	return slices.DeleteFunc(slices.Clone(run), func(e entry) bool { return !won[e.key] }), err
}
