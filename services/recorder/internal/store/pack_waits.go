package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gpuyard/gpuyard/internal/retry"
)

const (
	defaultPatience = time.Minute
	// announceAfter is how long a wait lasts before PackOptions.Waiting hears of it.
	announceAfter = time.Second
)

// awaitUsers waits for the transactions that have read or written a series' tables by now.
//
// One that holds its locks already does not learn of a new partition, though each of its statements may take a new
// snapshot. It would find moved rows nowhere. They also keep a partition from being dropped.
func (s *Store) awaitUsers(ctx context.Context, of *series, options PackOptions) error {
	tables := of.allTables()
	for i, table := range tables {
		tables[i] = qualified(table)
	}

	return s.awaitTransactions(ctx, options, `SELECT virtualtransaction, coalesce(pid, 0) FROM pg_locks
		WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
		  AND relation = ANY ($1::text[]::regclass[])`, tables)
}

// awaitSnapshots waits until every snapshot in the database sees the rows where they are now. An older one would
// look for them in the old partition, and once that is dropped it would find them nowhere.
func (s *Store) awaitSnapshots(ctx context.Context, options PackOptions) error {
	// Any role sees every session's backend_xmin. Autovacuum has no user, and reads no rows.
	return s.awaitTransactions(ctx, options, `SELECT l.virtualtransaction, pid
		FROM pg_stat_activity a JOIN pg_locks l USING (pid)
		WHERE a.datname = current_database() AND pid <> pg_backend_pid() AND a.usesysid IS NOT NULL
		  AND a.backend_xmin IS NOT NULL AND l.locktype = 'virtualxid'`)
}

// awaitTransactions waits until a query has ceased to list each transaction that it lists at first. Those that begin
// meanwhile do not count, or a busy database would never be done.
func (s *Store) awaitTransactions(ctx context.Context, options PackOptions, query string, args ...any) error {
	began := time.Now()
	announce := options.Waiting

	left, err := s.listTransactions(ctx, query, args)
	for err == nil && len(left) > 0 {
		waited := time.Since(began)
		if !options.Wait && waited > cmp.Or(options.Patience, defaultPatience) {
			return errTablesInUse
		}
		if announce != nil && waited > announceAfter {
			announce(slices.Sorted(maps.Values(left)))
			announce = nil
		}
		if !retry.Sleep(ctx, 100*time.Millisecond) {
			return ctx.Err()
		}

		var current map[string]int
		current, err = s.listTransactions(ctx, query, args)
		maps.DeleteFunc(left, func(transaction string, _ int) bool {
			_, listed := current[transaction]
			return !listed
		})
	}
	return err
}

// listTransactions returns the process id of each transaction that a query lists.
func (s *Store) listTransactions(ctx context.Context, query string, args []any) (map[string]int, error) {
	var transaction string
	var pid int
	listed := map[string]int{}

	rows, _ := s.pool.Query(ctx, query, args...)
	_, err := pgx.ForEachRow(rows, []any{&transaction, &pid}, func() error {
		listed[transaction] = pid
		return nil
	})
	return listed, err
}
