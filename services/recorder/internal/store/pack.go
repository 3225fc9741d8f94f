package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gpuyard/gpuyard/internal/retry"
)

// PackOptions say what Pack takes.
type PackOptions struct {
	// Now is the present. Live days that end by it are closed.
	Now time.Time
	// Settle leaves alone a day until this long after its end, and any partition until this long after it was made,
	// since more events are then likely to come.
	Settle time.Duration
	// Wait makes Pack wait while another process packs, and however long for users' transactions.
	// Without it, the first gives ErrBusy.
	Wait bool
	// Patience is how long Pack waits for a transaction without Wait. The default is a minute.
	Patience time.Duration
	// Waiting is called with the process ids of the transactions that Pack has waited for a second for.
	Waiting func(pids []int)
	// Done is called with the name of each partition whose space has been given back.
	Done func(name string)
}

// Pack moves samples and trends to the packed blocks, and drops the partitions that they were in: those of the first
// release, the imports, and each closed day.
//
// It moves a few thousand rows in each transaction. So it can be stopped at any point, holds up no writer, and leaves
// every sample in exactly one place. A partition that fails holds up no other, and is listed in gpuyard.upkeep.
func (s *Store) Pack(ctx context.Context, options PackOptions) error {
	unlock, err := s.lockSession(ctx, lockPack, options.Wait)
	if err != nil {
		return err
	}
	defer unlock()

	// The first release's tables come first, since they take ten times the space.
	upgradeErr := s.forgetFailures(ctx, TaskUpgrade, func() error {
		return s.packAll(ctx, TaskUpgrade, options, func(h *history) ([]partition, error) {
			// The repair works on those tables.
			return s.listPartitions(ctx, h.plain, `NOT EXISTS (SELECT FROM gpuyard_store.unrepaired_days WHERE day >= starts AND day < ends)`)
		})
	})
	upgradeErr = errors.Join(upgradeErr, s.NoteOutcome(ctx, TaskUpgrade, "views", s.finishUpgrade(ctx)))

	packErr := s.forgetFailures(ctx, TaskPack, func() error {
		return s.packAll(ctx, TaskPack, options, func(h *history) ([]partition, error) {
			return s.listPartitions(ctx, h.written, `($2 OR ends <= $3) AND made <= now() - $4::interval`,
				h.written.imported, options.Now.Add(-options.Settle), options.Settle)
		})
	})
	return errors.Join(upgradeErr, packErr)
}

// finishUpgrade takes the first release's tables out of the views, once they are empty.
func (s *Store) finishUpgrade(ctx context.Context) error {
	var due bool
	err := s.pool.QueryRow(ctx, `SELECT NOT (`+isUpgrading+`) AND `+viewsReadPlainTables).Scan(&due)
	if err == nil && due {
		_, err = s.Migrate(ctx)
	}
	return err
}

const (
	isUpgrading          = `EXISTS (SELECT FROM gpuyard_store.partitions WHERE series IN ('samples', 'imports', 'trends'))`
	viewsReadPlainTables = `EXISTS (
		SELECT FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
		WHERE r.ev_class = 'gpuyard_store.gpu_rows'::regclass AND refobjid = 'gpuyard_store.gpu_samples'::regclass)`
)

// packAll packs the partitions that due lists for each history.
func (s *Store) packAll(ctx context.Context, task string, options PackOptions, due func(*history) ([]partition, error)) (failure error) {
	for _, h := range histories {
		partitions, err := due(h)
		if err != nil {
			return errors.Join(failure, err)
		}

		for _, p := range partitions {
			err := s.NoteOutcome(ctx, task, p.String(), s.packPartition(ctx, p, options))
			switch {
			case ctx.Err() != nil:
				return ctx.Err()
			case err != nil:
				failure = errors.Join(failure, fmt.Errorf("%s %s: %w", task, p, err))
			case options.Done != nil:
				options.Done(h.plain.partitionAt(p.start()).String())
			}

			// Every other partition would wait for the same query, and take the space of both forms meanwhile.
			if errors.Is(err, errTablesInUse) {
				break
			}
		}
	}
	return failure
}

// maxPackRounds bounds how often a partition is packed again for the events that arrived meanwhile.
const maxPackRounds = 5

// errStillWritten is no failure of upkeep, so it counts as ErrBusy.
var errStillWritten error = stillWrittenError{}

type stillWrittenError struct{}

func (stillWrittenError) Error() string {
	return "events for it keep arriving; try again when they have stopped"
}

func (stillWrittenError) Is(target error) bool { return target == ErrBusy }

// packPartition empties a partition, and drops it.
func (s *Store) packPartition(ctx context.Context, p partition, options PackOptions) error {
	target := historyOf(p.series).packed.partitionAt(p.start())
	if err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return createPartition(ctx, tx, target) }); err != nil {
		return err
	}
	if err := s.awaitUsers(ctx, target.series, options); err != nil {
		return err
	}

	for range maxPackRounds {
		if err := s.moveRows(ctx, p, target); err != nil {
			return err
		}
		if err := s.awaitSnapshots(ctx, options); err != nil {
			return err
		}

		err := s.dropEmptied(ctx, p, options)
		for options.Wait && errors.Is(err, errTablesInUse) && retry.Sleep(ctx, replacePause) {
			err = s.dropEmptied(ctx, p, options)
		}
		if err == nil {
			return s.tidyAfterPacking(ctx, target)
		}
		if !errors.Is(err, errStillWritten) {
			return err
		}
	}
	return errStillWritten
}

// dropEmptied drops a partition whose rows have been moved. It first does all that needs no lock.
func (s *Store) dropEmptied(ctx context.Context, p partition, options PackOptions) error {
	// This look passes every moved row. It marks them as dead in the index, which makes the one under the lock quick.
	if err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error { return checkEmpty(ctx, tx, p) }); err != nil {
		return err
	}
	if err := s.awaitUsers(ctx, p.series, options); err != nil {
		return err
	}
	return s.withUpkeepLock(ctx, func(tx pgx.Tx) error { return dropIfEmpty(ctx, tx, p) })
}

// dropIfEmpty drops a partition with its layouts, or returns errStillWritten.
func dropIfEmpty(ctx context.Context, tx pgx.Tx, p partition) error {
	// This holds up only late events. It waits long enough for autovacuum to give way, which lockSeries may not.
	_, err := tx.Exec(ctx, `SET LOCAL lock_timeout = '5s'; LOCK TABLE `+strings.Join(p.tableNames(), ", ")+` IN SHARE MODE`)
	if sqlState(err) == lockNotAvailable {
		return fmt.Errorf("%w: %w", errTablesInUse, err)
	}
	if err != nil {
		return err
	}

	if err := checkEmpty(ctx, tx, p); err != nil {
		return err
	}
	if err := deleteLayouts(ctx, tx, p); err != nil {
		return err
	}
	if err := lockSeries(ctx, tx, p.series); err != nil {
		return err
	}
	return dropPartition(ctx, tx, p)
}

// checkEmpty returns errStillWritten if a partition has a row.
func checkEmpty(ctx context.Context, tx pgx.Tx, p partition) error {
	for _, table := range p.tableNames() {
		// The minimum comes from the index, whereas EXISTS might read the table.
		var left *time.Time
		if err := tx.QueryRow(ctx, `SELECT min(time) FROM `+table, pgx.QueryExecModeExec).Scan(&left); err != nil {
			return err
		}
		if left != nil {
			return errStillWritten
		}
	}
	return nil
}

// tidyAfterPacking frees the space of the deleted layouts, and gives the planner its statistics of the new rows.
func (s *Store) tidyAfterPacking(ctx context.Context, target partition) error {
	tables := []string{qualified("layout_keys")}
	for i, table := range target.series.blocks {
		tables = append(tables, target.tableName(target.series.tables[i]))
		for _, section := range table.Sections {
			tables = append(tables, qualified(section.LayoutTable()))
		}
	}

	// Truncating would shut readers out.
	_, err := s.pool.Exec(ctx, `VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false) `+strings.Join(tables, ", "))
	return err
}

// lockSession takes an advisory lock on a connection of its own, so that a killed caller releases it. Unless it may
// wait, it returns ErrBusy when another has the lock.
func (s *Store) lockSession(ctx context.Context, lock int, wait bool) (unlock func(), err error) {
	conn, err := pgx.ConnectConfig(ctx, s.pool.Config().ConnConfig)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = conn.Close(context.WithoutCancel(ctx)) }

	// A statement that waited for the lock would hold a snapshot, for which the lock's holder would wait in turn.
	for {
		var locked bool
		err := conn.QueryRow(ctx, `SELECT pg_try_advisory_lock($1, $2)`, lockSpace, lock).Scan(&locked)
		if locked {
			return unlock, nil
		}
		if err == nil && wait && retry.Sleep(ctx, time.Second) {
			continue
		}

		unlock()
		return nil, cmp.Or(err, ctx.Err(), ErrBusy)
	}
}
