package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
	"github.com/gpuyard/gpuyard/services/recorder/internal/rows"
)

// A Message is an event as the stream delivered it.
type Message struct {
	Subject     string
	ContentType string
	Body        []byte
	Published   time.Time // when the stream took it, which is the same at each delivery
	Redelivered bool
}

// A Result says what became of a batch's messages.
type Result struct {
	Stored, Duplicates int
	Rows               int
	SpoolGaps          []int64 // the events lost in each gap that a publisher reported
	Dead               []DeadLetter
}

// A Writer stores one batch at a time. Each goroutine needs its own.
type Writer struct {
	store      *Store
	partitions map[partition]bool // known to exist
	entries    []entry
	rows       rows.Batch
	ids        pgcopy.Buffer
	connected  int64     // the store's count when the writer last forgot its devices
	waryUntil  time.Time // until then, duplicates are expected
}

// An entry is a decoded event on its way to the ledger.
type entry struct {
	key     ledgerKey
	series  *series
	event   events.Event
	message *Message
}

// NewWriter returns a writer to the store.
func (s *Store) NewWriter() *Writer { return &Writer{store: s, partitions: map[partition]bool{}} }

// Write stores each message's event unless it is stored already, or else sets the message aside as
// a dead letter. Once it returns nil, all may be acknowledged. After an error, write them all again.
func (w *Writer) Write(ctx context.Context, messages []Message) (Result, error) {
	var result Result
	entries := w.decode(messages, &result)
	defer clear(entries)
	if err := w.isolate(ctx, entries, &result); err != nil {
		return Result{}, err
	}
	if err := w.store.setAside(ctx, result.Dead); err != nil {
		return Result{}, err
	}
	result.Duplicates = len(messages) - result.Stored - len(result.Dead)
	return result, nil
}

// decode returns the batch's distinct events in the ledger's order.
func (w *Writer) decode(messages []Message, result *Result) []entry {
	now, entries := time.Now(), w.entries[:0]
	for i := range messages {
		m := &messages[i]
		e, err := events.Unmarshal(m.Body, m.ContentType)
		if err == nil {
			err = rows.Check(e, now)
		}
		if err != nil {
			result.Dead = append(result.Dead, DeadLetter{*m, err.Error()})
			continue
		}
		if m.Redelivered {
			w.expectDuplicates()
		}
		head := e.Head()
		entries = append(entries, entry{ledgerKey{head.TimeUnixUS, rows.ID(head)}, seriesOf(head), e, m})
	}
	w.entries = entries
	slices.SortFunc(entries, compareEntries)
	return slices.CompactFunc(entries, func(x, y entry) bool { return x.key == y.key && x.series == y.series })
}

func compareEntries(x, y entry) int {
	if x.series != y.series {
		return cmp.Compare(slices.Index(allSeries, x.series), slices.Index(allSeries, y.series))
	}
	if x.key.timeUS != y.key.timeUS {
		return cmp.Compare(x.key.timeUS, y.key.timeUS)
	}
	return bytes.Compare(x.key.id[:], y.key.id[:])
}

// isolate stores the entries. If PostgreSQL rejects their content, it halves them until the culprit stands alone.
func (w *Writer) isolate(ctx context.Context, entries []entry, result *Result) error {
	if len(entries) == 0 {
		return nil
	}
	err := w.persist(ctx, entries, result)
	if !isBadContent(err) {
		return err
	}
	if len(entries) == 1 {
		result.Dead = append(result.Dead, DeadLetter{*entries[0].message, "PostgreSQL refused it: " + err.Error()})
		return nil
	}
	half := len(entries) / 2
	if err := w.isolate(ctx, entries[:half], result); err != nil {
		return err
	}
	return w.isolate(ctx, entries[half:], result)
}

// maxAttempts covers a duplicate, an expired partition and a deadlock in one batch.
const maxAttempts = 4

// persist commits the entries, and tries again at once after a failure that a race explains.
func (w *Writer) persist(ctx context.Context, entries []entry, result *Result) (err error) {
	for range maxAttempts {
		if err = w.ensurePartitions(ctx, entries); err == nil {
			err = w.commit(ctx, entries, result)
		}
		if err == nil {
			return nil
		}
		// What this writer remembers may have been rolled back, expired, or lost to a restore.
		w.rows.Forget()
		clear(w.partitions)
		switch sqlState(err) {
		case uniqueViolation:
			w.expectDuplicates()
		case noPartition, deadlock:
		default:
			return err
		}
	}
	return err
}

func (w *Writer) ensurePartitions(ctx context.Context, entries []entry) error {
	for _, e := range entries {
		p := e.series.partitionAt(time.UnixMicro(e.key.timeUS))
		if w.partitions[p] {
			continue
		}
		if err := pgx.BeginFunc(ctx, w.store.pool, func(tx pgx.Tx) error { return createPartition(ctx, tx, p) }); err != nil {
			return fmt.Errorf("make the %s partition for %s: %w", p.series.name, p.start().Format(time.DateOnly), err)
		}
		w.partitions[p] = true
	}
	return nil
}

// The SQLSTATE codes that a writer acts on.
const (
	uniqueViolation  = "23505"
	noPartition      = "23514"
	notNullViolation = "23502"
	deadlock         = "40P01"
	rowTooLarge      = "54000"
	dataException    = "22" // a class
)

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// isBadContent tells an event that can never be stored from a database that cannot store now.
// In doubt it is the database, since waiting loses nothing.
func isBadContent(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return false
	}
	// PostgreSQL uses rowTooLarge's code also when it runs out of transaction ids.
	tooLarge := pgErr.Code == rowTooLarge && pgErr.File != "varsup.c" && pgErr.File != "multixact.c"
	return tooLarge || pgErr.Code == notNullViolation || strings.HasPrefix(pgErr.Code, dataException)
}
