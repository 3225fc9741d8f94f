package store

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// commit stores the entries that are new, in one transaction, and counts them in the result.
func (w *Writer) commit(ctx context.Context, entries []entry, result *Result) error {
	var won []entry
	var copied int
	err := pgx.BeginFunc(ctx, w.store.pool, func(tx pgx.Tx) (err error) {
		if won, err = w.claim(ctx, tx, entries); err != nil {
			return err
		}
		if err = w.encode(won); err != nil {
			return err
		}
		if copied, err = w.copyRows(ctx, tx); err != nil {
			return err
		}
		return w.noteSamples(ctx, tx, won)
	})
	if err == nil {
		w.rows.Stored()
		result.Stored += len(won)
		result.Rows += copied
		result.SpoolGaps = append(result.SpoolGaps, spoolGaps(won)...)
	}
	return err
}

func spoolGaps(won []entry) (lost []int64) {
	for _, e := range won {
		if e.lost != nil {
			lost = append(lost, max(0, *e.lost))
		}
	}
	return lost
}

// encode leaves exactly the winners' rows in the batch.
func (w *Writer) encode(won []entry) error {
	if incarnation := w.store.incarnation.Load(); incarnation != w.incarnation {
		w.incarnation, w.encoded = incarnation, stale
		w.rows.Forget()
	}
	if w.encoded == len(won) {
		return nil
	}
	w.rows.Reset()
	w.encoded = stale
	for _, entry := range won {
		e, err := decode(entry.message, time.Now())
		if err != nil {
			return err
		}
		w.rows.Add(e)
	}
	w.rows.Sort()
	return nil
}

func (w *Writer) copyRows(ctx context.Context, tx pgx.Tx) (copied int, err error) {
	for table, buffer := range w.rows.Tables() {
		if err := copyInto(ctx, tx, table, buffer); err != nil {
			return 0, err
		}
		copied += buffer.Rows()
	}
	return copied, nil
}

func copyInto(ctx context.Context, tx pgx.Tx, table string, buffer *pgcopy.Buffer) error {
	if buffer.Rows() == 0 {
		return nil
	}
	statement := fmt.Sprintf(`COPY %s ("%s") FROM STDIN (FORMAT binary)`, qualified(table), strings.Join(buffer.Columns(), `", "`))
	_, err := tx.Conn().PgConn().CopyFrom(ctx, bytes.NewReader(buffer.Bytes()), statement)
	return err
}
