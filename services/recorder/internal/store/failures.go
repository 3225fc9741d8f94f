package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// The tasks of upkeep, as gpuyard.upkeep and the metrics name them.
const (
	TaskRollup    = "rollup"
	TaskExpire    = "expire"
	TaskRepair    = "repair"
	TaskReconcile = "reconcile"
	TaskPack      = "pack"
	TaskUpgrade   = "upgrade"
)

// Tasks lists the tasks of upkeep.
var Tasks = []string{TaskRollup, TaskExpire, TaskRepair, TaskReconcile, TaskPack, TaskUpgrade}

const clearFailure = `DELETE FROM gpuyard_store.upkeep_failures WHERE task = $1 AND subject = $2`

// NoteOutcome lists a task's work on one subject in gpuyard.upkeep if it failed, and takes it off that list if not.
// It returns the failure. The list is in the database because any recorder may be the next to try.
func (s *Store) NoteOutcome(ctx context.Context, task, subject string, failure error) error {
	if failure == nil {
		_, err := s.pool.Exec(ctx, clearFailure, task, subject)
		return err
	}

	if !errors.Is(failure, ErrBusy) {
		// If this fails too, the database is away, which shows in other ways.
		_, _ = s.pool.Exec(ctx, `INSERT INTO gpuyard_store.upkeep_failures (task, subject, error) VALUES ($1, $2, $3)
			ON CONFLICT (task, subject) DO UPDATE SET last_failed = excluded.last_failed, error = excluded.error`,
			task, subject, ascii(failure.Error()))
	}
	return failure
}

// forgetFailures takes off the list those of a task's subjects that have not failed since a pass over all of them began.
// They are no longer due, or a recorder that died had done them.
func (s *Store) forgetFailures(ctx context.Context, task string, pass func() error) error {
	var began time.Time
	if err := s.pool.QueryRow(ctx, `SELECT now()`).Scan(&began); err != nil {
		return err
	}

	failure := pass()
	_, err := s.pool.Exec(ctx, `DELETE FROM gpuyard_store.upkeep_failures WHERE task = $1 AND last_failed < $2`, task, began)
	return errors.Join(failure, err)
}

// Failing counts, for each task, the subjects whose last attempt failed.
func (s *Store) Failing(ctx context.Context) (map[string]int, error) {
	var task string
	var count int
	counts := map[string]int{}

	rows, _ := s.pool.Query(ctx, `SELECT task, count(*) FROM gpuyard_store.upkeep_failures GROUP BY task`)
	_, err := pgx.ForEachRow(rows, []any{&task, &count}, func() error {
		counts[task] = count
		return nil
	})
	return counts, err
}
