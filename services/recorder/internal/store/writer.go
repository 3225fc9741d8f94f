package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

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
	Stored     int           // events that were new
	Duplicates int           // events that were stored already
	Rows       int           // the rows of the new events
	SpoolGaps  []int64       // the events lost in each gap that a publisher reported
	Bad        []BadReadings // of the new events
	Dead       []DeadLetter

	incarnation int64 // of the database when the write began
}

// A Writer stores one batch at a time. Each goroutine needs its own.
type Writer struct {
	// Keep makes a dead letter of a live event whose partition is due to expire. A zero span sets no limit.
	Keep Retention

	store           *Store
	partitions      map[partition]bool // known to exist
	entries         []entry            // kept to reuse its memory
	rows            *rows.Batch
	encoded         int // how many events rows holds, or stale
	ids             pgcopy.Buffer
	duplicatesUntil time.Time // until then, duplicates are expected
}

// stale in Writer.encoded means that the rows must be encoded again.
const stale = -1

// NewWriter returns a writer to the store.
func (s *Store) NewWriter() *Writer {
	return &Writer{
		store:      s,
		partitions: map[partition]bool{},
		rows:       rows.NewBatch(&s.memory),
	}
}

// Write stores each message's event unless it is stored already, or else sets the message aside as
// a dead letter. Once it returns nil, all may be acknowledged. After an error, write them all again.
func (w *Writer) Write(ctx context.Context, messages []Message) (Result, error) {
	write := w.Prepare(messages)
	return write(ctx)
}

// Prepare does the part of Write that needs no database, and returns the rest, to be called once.
func (w *Writer) Prepare(messages []Message) (write func(context.Context) (Result, error)) {
	var result Result
	entries := w.encodeAll(messages, &result)

	return func(ctx context.Context) (Result, error) {
		defer clear(entries)
		var err error
		if result.incarnation, err = w.store.currentIncarnation(ctx); err != nil {
			return Result{}, err
		}

		if err := w.commitOrSplit(ctx, entries, &result); err != nil {
			return Result{}, err
		}
		if err := w.store.setAside(ctx, result.Dead); err != nil {
			return Result{}, err
		}
		result.Duplicates = len(messages) - result.Stored - len(result.Dead)
		return result, nil
	}
}

// encodeAll returns the batch's distinct events, sorted, and adds the messages that it cannot decode to
// the result. Nearly always all the events are new, so it encodes each one's rows at once, while it is
// in the CPU's cache, and keeps no event.
func (w *Writer) encodeAll(messages []Message, result *Result) []entry {
	now := time.Now()
	entries := w.entries[:0]
	w.rows.Reset()

	for i := range messages {
		m := &messages[i]
		e, bad, err := decode(m, now)
		if err == nil {
			err = w.Keep.check(e.Head(), now)
		}
		if err != nil {
			result.Dead = append(result.Dead, DeadLetter{Message: *m, Reason: err.Error()})
			continue
		}
		if m.Redelivered {
			w.expectDuplicates()
		}
		w.rows.Add(e)
		entries = append(entries, newEntry(e, m, bad))
	}

	w.rows.Sort()
	w.entries = entries
	w.encoded = len(entries)

	slices.SortFunc(entries, compareEntries)
	return slices.CompactFunc(entries, sameEvent)
}

// commitOrSplit stores the entries. If PostgreSQL rejects their content, it halves them until the
// rejected event stands alone, and makes that a dead letter.
func (w *Writer) commitOrSplit(ctx context.Context, entries []entry, result *Result) error {
	if len(entries) == 0 {
		return nil
	}
	err := w.commitWithRetries(ctx, entries, result)
	if !isBadContent(err) {
		return err
	}

	if len(entries) == 1 {
		letter := DeadLetter{Message: *entries[0].message, Reason: "PostgreSQL refused it: " + err.Error()}
		result.Dead = append(result.Dead, letter)
		return nil
	}

	half := len(entries) / 2
	if err := w.commitOrSplit(ctx, entries[:half], result); err != nil {
		return err
	}
	return w.commitOrSplit(ctx, entries[half:], result)
}

// maxAttempts lets one batch meet duplicates, an expired partition and a deadlock, and still be stored.
const maxAttempts = 6

// commitWithRetries commits the entries, and tries again at once after a failure that a race explains.
func (w *Writer) commitWithRetries(ctx context.Context, entries []entry, result *Result) (err error) {
	for range maxAttempts {
		err = w.ensurePartitions(ctx, entries)
		if err == nil {
			err = w.commit(ctx, entries, result)
		}
		if err == nil {
			return nil
		}

		w.encoded = stale
		clear(w.partitions)

		switch state := sqlState(err); {
		case state == uniqueViolation, errors.Is(err, errDuplicate):
			w.expectDuplicates()
		case state == noPartition, state == deadlock, errors.Is(err, errOutdated):
		case isBadContent(err):
			return err
		default:
			// The database may come back as another.
			w.store.memory.Forget()
			return err
		}
	}
	return err
}

// ensurePartitions makes the partitions that the entries need, each in a transaction of its own.
func (w *Writer) ensurePartitions(ctx context.Context, entries []entry) error {
	for _, e := range entries {
		p := e.series.partitionAt(time.UnixMicro(e.key.timeUS))
		if w.partitions[p] {
			continue
		}

		err := pgx.BeginFunc(ctx, w.store.pool, func(tx pgx.Tx) error { return createPartition(ctx, tx, p) })
		if err != nil {
			return fmt.Errorf("make the %s partition for %s: %w", p.series.name, p.start().Format(time.DateOnly), err)
		}
		w.partitions[p] = true
	}
	return nil
}
