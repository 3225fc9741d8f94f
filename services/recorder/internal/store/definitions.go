package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/migrations"
)

// Replacing a view waits for the queries that read it, and new queries queue behind that wait.
const (
	// replaceLockWait bounds the waits of one attempt, all together. It ends before PostgreSQL would
	// look for a deadlock and cancel a user's query.
	replaceLockWait = 900 * time.Millisecond
	// replacePause lets the queued queries run between two attempts.
	replacePause    = 2 * time.Second
	replaceAttempts = 4
)

// ErrViewInUse means that the tables are up to date, but a user's query kept the views and functions
// from being replaced. Events can be written meanwhile.
var ErrViewInUse = errors.New("a long query or an open transaction is using it")

// createDefinitionsTable makes the table whose one row says which definitions the database has. It is
// made here, as goose makes its own.
const createDefinitionsTable = `CREATE TABLE IF NOT EXISTS gpuyard_store.definitions (
	revision       bigint NOT NULL,
	schema_version bigint NOT NULL,
	checksums      jsonb NOT NULL)`

// appliedDefinitions is the row of gpuyard_store.definitions.
type appliedDefinitions struct {
	Revision      int64
	SchemaVersion int64             // of the tables that they were applied to
	Checksums     map[string]string // by path
}

// applyDefinitions replaces the views and functions that differ from the definitions, all or none, and
// notes in versions what it did. It leaves those of a later revision alone. The caller holds the
// migration lock on conn.
func applyDefinitions(ctx context.Context, conn *pgx.Conn, definitions migrations.Definitions, versions *Versions) error {
	applied, err := readAppliedDefinitions(ctx, conn)
	if err != nil {
		return fmt.Errorf("read the revision of the views and functions: %w", err)
	}
	if applied.Revision > definitions.Revision {
		versions.KeptLater = true
		return nil
	}

	var upgrading bool
	if err := conn.QueryRow(ctx, `SELECT `+isUpgrading).Scan(&upgrading); err != nil {
		return err
	}

	wanted := appliedDefinitions{
		Revision:      definitions.Revision,
		SchemaVersion: versions.To,
		Checksums:     map[string]string{},
	}
	// A migration may have dropped any view or function, or changed a table under it.
	migrated := applied.SchemaVersion != versions.To
	var changed []migrations.Definition
	for _, definition := range definitions.Ordered {
		if !upgrading {
			definition = definition.Upgraded()
		}
		wanted.Checksums[definition.Path] = definition.Checksum
		if migrated || applied.Checksums[definition.Path] != definition.Checksum {
			changed = append(changed, definition)
		}
	}
	if len(changed) == 0 && applied.Revision == wanted.Revision {
		return nil
	}

	if err := replaceWithRetries(ctx, conn, changed, wanted); err != nil {
		return err
	}
	versions.Replaced = len(changed)
	return nil
}

// readAppliedDefinitions returns the zero value for a database that has only been through goose.
func readAppliedDefinitions(ctx context.Context, conn *pgx.Conn) (appliedDefinitions, error) {
	var applied appliedDefinitions
	// Asking first keeps an error out of PostgreSQL's log.
	var exists bool
	err := conn.QueryRow(ctx, `SELECT to_regclass('gpuyard_store.definitions') IS NOT NULL`).Scan(&exists)
	if err != nil || !exists {
		return applied, err
	}

	err = conn.QueryRow(ctx, `SELECT revision, schema_version, checksums FROM gpuyard_store.definitions`).
		Scan(&applied.Revision, &applied.SchemaVersion, &applied.Checksums)
	if errors.Is(err, pgx.ErrNoRows) {
		return applied, nil
	}
	return applied, err
}

// replaceWithRetries tries a few times while users' queries are in the way.
func replaceWithRetries(
	ctx context.Context, conn *pgx.Conn, changed []migrations.Definition, wanted appliedDefinitions,
) error {
	for attempt := 1; ; attempt++ {
		err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return replaceAll(ctx, tx, changed, wanted) })
		if !errors.Is(err, ErrViewInUse) || attempt == replaceAttempts {
			return err
		}
		if !retry.Sleep(ctx, replacePause) {
			return ctx.Err()
		}
	}
}

// beginReplacing makes the transaction act as the tables' owner, so that what an administrator's
// `db migrate` creates can later be replaced by the recorder. A frozen caller loses its locks.
const beginReplacing = `SET LOCAL idle_in_transaction_session_timeout = '10s';
	SELECT set_config('role', pg_get_userbyid(relowner), true)
	FROM pg_class WHERE oid = 'gpuyard_store.schema_versions'::regclass`

// replaceAll applies the changed definitions, and notes what the database then has.
func replaceAll(ctx context.Context, tx pgx.Tx, changed []migrations.Definition, wanted appliedDefinitions) error {
	if _, err := tx.Exec(ctx, beginReplacing); err != nil {
		return fmt.Errorf("replace the views and functions: %w; connect as the database's owner", err)
	}

	deadline := time.Now().Add(replaceLockWait)
	for _, definition := range changed {
		if err := replace(ctx, tx, definition, deadline); err != nil {
			return fmt.Errorf("replace %s from migrations/%s: %w", definition.Name, definition.Path, withNextStep(err))
		}
	}

	if _, err := tx.Exec(ctx, createDefinitionsTable+`; DELETE FROM gpuyard_store.definitions`); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `INSERT INTO gpuyard_store.definitions VALUES ($1, $2, $3)`,
		wanted.Revision, wanted.SchemaVersion, wanted.Checksums)
	return err
}

// withNextStep adds to a definition's failure what the operator or its author can do about it.
func withNextStep(err error) error {
	const unchanged = "no view or function was changed"
	switch sqlState(err) {
	case "": // the connection failed, and the definition is not at fault
		return err
	case lockNotAvailable, deadlock:
		return fmt.Errorf("%w: %w; %s: try again when that ends, or find it in pg_stat_activity and end it",
			ErrViewInUse, err, unchanged)
	case insufficientPrivilege:
		return fmt.Errorf("%w; %s: give it the owner of gpuyard's tables, with ALTER ... OWNER TO", err, unchanged)
	case invalidViewDefinition, invalidFunctionDefinition:
		return fmt.Errorf("%w; %s: a view may only gain columns at its end, and a function keeps its arguments and "+
			"result, so give a new shape a new name; if it was altered by hand, drop it and run `gpuyard db migrate`",
			err, unchanged)
	default:
		return fmt.Errorf("%w; %s: correct that file, or undo what was altered by hand, and run `gpuyard db migrate`",
			err, unchanged)
	}
}

// replace applies one definition, and waits for no lock past the deadline.
func replace(ctx context.Context, tx pgx.Tx, definition migrations.Definition, deadline time.Time) error {
	// The reader's default privileges may have been lost in a restore, so a new view is granted by name.
	// A view that exists keeps whatever an administrator has granted or revoked.
	var grant bool
	if definition.View && definition.Public() {
		err := tx.QueryRow(ctx, `SELECT to_regclass($1) IS NULL AND to_regrole('gpuyard_reader') IS NOT NULL`,
			definition.Name).Scan(&grant)
		if err != nil {
			return err
		}
	}

	timeoutMS := max(time.Until(deadline).Milliseconds(), 1) // 0 would mean no limit
	if _, err := tx.Exec(ctx, fmt.Sprintf("SET LOCAL lock_timeout = %d;\n%s", timeoutMS, definition.SQL)); err != nil {
		return err
	}

	if !grant {
		return nil
	}
	_, err := tx.Exec(ctx, `GRANT SELECT ON `+definition.Name+` TO gpuyard_reader`)
	return err
}
