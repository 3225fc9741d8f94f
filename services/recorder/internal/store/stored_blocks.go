package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gpuyard/gpuyard/services/recorder/internal/blocks"
)

// An event that is stored in blocks has its id in exactly one of its history's three series. Packing moves an id and
// its samples in one transaction.

var (
	errDuplicate = errors.New("an event of the batch is stored already")
	errOutdated  = errors.New("the layouts that the batch relies on may have gone")
)

// withoutStoredBlocks returns those of one written series' entries that are not stored yet.
func withoutStoredBlocks(ctx context.Context, tx pgx.Tx, run []entry) ([]entry, error) {
	// Writers that expect duplicates take turns, or they could fail each other again and again.
	if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1, $2)`, lockSpace, lockDuplicates); err != nil {
		return nil, err
	}

	stored, err := findStored(ctx, tx, run, historyOf(run[0].series).series())
	return slices.DeleteFunc(slices.Clone(run), func(e entry) bool { return stored[e.key.digest()] }), err
}

// A digestKey is an eventKey as the packed blocks keep it.
type digestKey struct {
	timeUS int64
	digest uint64
}

func (k eventKey) digest() digestKey { return digestKey{timeUS: k.timeUS, digest: blocks.Digest(k.id)} }

// findStored says of each of the sorted entries' keys whether one of some series holds it.
func findStored(ctx context.Context, tx pgx.Tx, run []entry, within []*series) (map[digestKey]bool, error) {
	// The range lets PostgreSQL leave out the other partitions as it plans.
	const (
		wanted    = `WITH wanted (time, id) AS NOT MATERIALIZED (SELECT * FROM unnest($1::timestamptz[], $2::uuid[])) `
		byKey     = `SELECT time, %[2]s, NULL::bytea FROM %[1]s WHERE time BETWEEN $3 AND $4 AND (time, %[2]s) IN (TABLE wanted)`
		byInstant = `SELECT time, NULL::uuid, ids FROM %s WHERE time BETWEEN $3 AND $4 AND time = ANY ($1) AND ids IS NOT NULL`
	)

	var queries []string
	for _, s := range within {
		if s.form == plain {
			queries = append(queries, fmt.Sprintf(byKey, qualified(s.idTable), "event_id"))
			continue
		}
		for _, table := range s.tables {
			if s.form == written {
				queries = append(queries, fmt.Sprintf(byKey, qualified(table), "id"))
			} else {
				queries = append(queries, fmt.Sprintf(byInstant, qualified(table)))
			}
		}
	}

	// This is one statement, so that it sees an id that is being moved in one place or the other.
	times, ids := keyColumns(run)
	query := wanted + strings.Join(queries, " UNION ALL ")
	rows, _ := tx.Query(ctx, query, pgx.QueryExecModeDescribeExec, times, ids, times[0], times[len(times)-1])

	var (
		at      time.Time
		id      pgtype.UUID
		digests []byte
	)
	// An instant's blocks have the ids of the whole fleet, which are too many to keep.
	stored := map[digestKey]bool{}
	for _, e := range run {
		stored[e.key.digest()] = false
	}
	found := func(digest uint64) {
		key := digestKey{timeUS: at.UnixMicro(), digest: digest}
		if _, wanted := stored[key]; wanted {
			stored[key] = true
		}
	}

	_, err := pgx.ForEachRow(rows, []any{&at, &id, &digests}, func() error {
		if id.Valid {
			found(blocks.Digest(id.Bytes))
		}
		for digest := range slices.Chunk(digests, blocks.DigestSize) {
			found(binary.BigEndian.Uint64(digest))
		}
		return nil
	})
	return stored, err
}

// checkBlocks fails if blocks that have just been copied must not commit.
//
// The COPY has met any duplicate that is still as it was written, or has waited for its packing to commit. It also
// keeps the partitions from being dropped. So what this finds still holds at the commit.
func (w *Writer) checkBlocks(ctx context.Context, tx pgx.Tx, entries []entry) error {
	return eachSeries(entries, func(run []entry) error {
		if run[0].series.form != written {
			return nil
		}

		elsewhere, err := w.store.observePartitions(ctx, tx, run)
		switch {
		case err != nil:
			return err
		case w.rows.Outdated():
			return errOutdated
		case len(elsewhere) == 0:
			return nil
		}

		stored, err := findStored(ctx, tx, run, elsewhere)
		if slices.ContainsFunc(run, func(e entry) bool { return stored[e.key.digest()] }) {
			return errDuplicate
		}
		return err
	})
}

// observePartitions looks at the partitions for the time of one written series' entries. It returns the other series
// of its history that may have their ids, and forgets the stored layouts if a written partition has been made again.
func (s *Store) observePartitions(ctx context.Context, tx pgx.Tx, run []entry) (elsewhere []*series, err error) {
	h := historyOf(run[0].series)
	rows, _ := tx.Query(ctx, `SELECT series, starts, made FROM gpuyard_store.partitions
		WHERE series IN ($1, $2, $3) AND ends > $4 AND starts <= $5`,
		h.written.name, h.packed.name, h.plain.name,
		time.UnixMicro(run[0].key.timeUS), time.UnixMicro(run[len(run)-1].key.timeUS))

	var (
		name   string
		starts time.Time
		made   time.Time
	)
	_, err = pgx.ForEachRow(rows, []any{&name, &starts, &made}, func() error {
		if name == h.written.name {
			s.noteMade(h.written.partitionAt(starts), made)
		} else if other := seriesNamed(name); !slices.Contains(elsewhere, other) {
			elsewhere = append(elsewhere, other)
		}
		return nil
	})

	// The upgrade may begin to move ids at any moment.
	if slices.Contains(elsewhere, h.plain) {
		elsewhere = []*series{h.plain, h.packed}
	}
	return elsewhere, err
}

func (s *Store) noteMade(p partition, made time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()

	if before, seen := s.made[p]; seen && !before.Equal(made) {
		s.memory.Forget()
	}
	s.made[p] = made
}

func seriesNamed(name string) *series {
	return allSeries[slices.IndexFunc(allSeries, func(s *series) bool { return s.name == name })]
}
