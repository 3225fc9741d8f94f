package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// HasGrants reports whether any request for a grant is open, or any grant is on record.
func (s *Store) HasGrants(ctx context.Context) (found bool, err error) {
	err = s.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM gpuyard_store.open_grants)
		OR EXISTS (SELECT FROM gpuyard_store.grant_spans)`).Scan(&found)
	return found, err
}

// withdrawEnds deletes the inferred end of each of these grants, if that is its latest step.
const withdrawEnds = `DELETE FROM gpuyard_store.grants i
	WHERE i.grant_id = ANY (ARRAY(SELECT unnest($1::text[]) EXCEPT SELECT grant_id FROM gpuyard_store.open_grants))
	  AND i.id = gpuyard_store.inferred_id(i.grant_id)
	  AND NOT EXISTS (SELECT FROM gpuyard_store.grants g WHERE g.grant_id = i.grant_id AND g.time > i.time)`

// ConfirmGrants notes that admission's ledger has these requests now, and withdraws any end that was inferred for them.
// It returns the open requests that are not among them, less those that have had a process within the span recent.
func (s *Store) ConfirmGrants(ctx context.Context, listed []string, recent time.Duration) (missing []string, err error) {
	listed = append([]string{}, listed...) // nil would be sent as null

	err = s.withLock(ctx, lockGrants, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, withdrawEnds, listed); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `UPDATE gpuyard_store.open_grants SET confirmed = now()
			WHERE grant_id IN (SELECT unnest($1::text[]))`, listed)
		if err != nil {
			return err
		}

		// The upper bound keeps a clock that ran far ahead from holding a grant open.
		return tx.QueryRow(ctx, `SELECT ARRAY(
			SELECT o.grant_id
			FROM gpuyard_store.open_grants o
			WHERE o.confirmed IS DISTINCT FROM now()
			  AND NOT EXISTS (
				SELECT FROM gpuyard_store.exact_holdings h
				WHERE h.grant_id = o.grant_id AND h.last_sample BETWEEN now() - $1::interval AND now() + $1::interval
				OFFSET 0))`, recent).Scan(&missing)
	})
	return missing, err
}

const (
	// lastSign is the last time at which anything showed an open request: a step, the ledger, or a process.
	// Its first column is null if the request's steps have expired.
	lastSign = `SELECT
			(SELECT max(time) + interval '1 microsecond' FROM gpuyard_store.grants WHERE grant_id = $1),
			greatest(confirmed, (
				SELECT max(last_sample) FROM gpuyard_store.exact_holdings WHERE grant_id = $1 AND last_sample <= now()))
		FROM gpuyard_store.open_grants WHERE grant_id = $1`

	// inferEnd repeats a request's latest step as its end, at the time $2 and for the reason $3.
	inferEnd = `INSERT INTO gpuyard_store.grants
			(time, id, action, reason, granted_at, gpu_count, grant_bytes, wait_ms, peak_used_bytes, whole, movable,
			 simulated, node, grant_id, workload, user_name, migration_id, gpu_ids, schedule, name, priority)
		SELECT
			$2, gpuyard_store.inferred_id(grant_id), CASE action WHEN 'queued' THEN 'refused' ELSE 'expired' END, $3,
			granted_at, gpu_count, grant_bytes, wait_ms, peak_used_bytes, whole, movable,
			simulated, node, grant_id, workload, user_name, migration_id, gpu_ids, schedule, name, priority
		FROM gpuyard_store.grants
		WHERE grant_id = $1
		ORDER BY time DESC, action = 'queued'
		LIMIT 1`

	// forgetGrant is for a request that has no step left to add an end to.
	forgetGrant = `WITH spans AS (DELETE FROM gpuyard_store.grant_spans WHERE grant_id = $1)
		DELETE FROM gpuyard_store.open_grants WHERE grant_id = $1`
)

// EndGrant gives an open request the end that was lost, as of the last time that anything showed it. A step that
// arrives later withdraws that end. It reports false if the request has ended meanwhile.
func (s *Store) EndGrant(ctx context.Context, id, reason string) (ended bool, err error) {
	err = s.withLock(ctx, lockGrants, func(tx pgx.Tx) error {
		var end, seen *time.Time
		err := tx.QueryRow(ctx, lastSign, id).Scan(&end, &seen)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		}
		if err != nil {
			return err
		}

		ended = true
		if end == nil {
			_, err := tx.Exec(ctx, forgetGrant, id)
			return err
		}
		if seen != nil && seen.After(*end) {
			end = seen
		}

		if err := createPartition(ctx, tx, control.partitionAt(*end)); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, inferEnd, id, *end, "inferred: "+reason)
		return err
	})
	return ended && err == nil, err
}
