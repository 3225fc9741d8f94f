package store

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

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
	store       *Store
	partitions  map[partition]bool // known to exist
	entries     []entry
	rows        rows.Batch
	encoded     int // how many events rows holds, or stale if it must be filled again
	ids         pgcopy.Buffer
	incarnation int64     // of the database that has the devices which rows knows
	waryUntil   time.Time // until then, duplicates are expected
}

const stale = -1

// An entry is an event on its way to the database.
type entry struct {
	key     eventKey
	series  *series
	message *Message
	node    string // on a measurement, and never empty there
	lost    *int64 // on the report of a spool's gap, the events lost
}

// NewWriter returns a writer to the store.
func (s *Store) NewWriter() *Writer {
	return &Writer{store: s, partitions: map[partition]bool{}, incarnation: s.incarnation.Load()}
}

// Write stores each message's event unless it is stored already, or else sets the message aside as
// a dead letter. Once it returns nil, all may be acknowledged. After an error, write them all again.
func (w *Writer) Write(ctx context.Context, messages []Message) (Result, error) {
	return w.Prepare(messages)(ctx)
}

// Prepare does the part of Write that needs no database, and returns the rest, to be called once.
func (w *Writer) Prepare(messages []Message) (write func(context.Context) (Result, error)) {
	var result Result
	entries := w.encodeAll(messages, &result)
	return func(ctx context.Context) (Result, error) {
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
}

// encodeAll returns the batch's distinct events in the stored ids' order. Nearly always all of them are
// new, so it encodes each one's rows at once, while it is in the CPU's cache, and keeps no event.
func (w *Writer) encodeAll(messages []Message, result *Result) []entry {
	now, entries := time.Now(), w.entries[:0]
	w.rows.Reset()
	for i := range messages {
		m := &messages[i]
		e, err := decode(m, now)
		if err != nil {
			result.Dead = append(result.Dead, DeadLetter{*m, err.Error()})
			continue
		}
		if m.Redelivered {
			w.expectDuplicates()
		}
		w.rows.Add(e)
		entries = append(entries, newEntry(e, m))
	}
	w.rows.Sort()
	w.entries, w.encoded = entries, len(entries)
	slices.SortFunc(entries, compareEntries)
	return slices.CompactFunc(entries, func(x, y entry) bool { return x.key == y.key && x.series == y.series })
}

func decode(m *Message, now time.Time) (events.Event, error) {
	e, err := events.Unmarshal(m.Body, m.ContentType)
	if err != nil {
		return nil, err
	}
	// A role may publish only on its own types' subjects, which must not carry another type past that rule.
	if t := e.Head().Type; !strings.HasPrefix(m.Subject, strings.TrimSuffix(events.Filter(t, ""), "*")) {
		return nil, fmt.Errorf("a %s event came on another type's subject: publish it on %s", t, events.Subject(e))
	}
	return e, rows.Check(e, now)
}

func newEntry(e events.Event, m *Message) entry {
	head := e.Head()
	made := entry{key: eventKey{head.TimeUnixUS, rows.ID(head)}, series: seriesOf(head), message: m}
	if measurement, ok := e.(*events.Measurement); ok {
		made.node = measurement.Node
	}
	if f, ok := e.(*events.Fault); ok && f.Kind == events.FaultGap {
		made.lost = cmp.Or(f.Code, new(int64))
	}
	return made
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
		w.encoded = stale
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
