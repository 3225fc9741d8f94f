package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/gpuyard/gpuyard/migrations"
)

// ErrNewerSchema means that a later release has migrated the database.
var ErrNewerSchema = errors.New("the database's schema is newer than this gpuyard")

// Versions say what Migrate did.
type Versions struct {
	From      int64 // the schema's version before
	To        int64 // the schema's version after
	Replaced  int   // how many views and functions were created or replaced
	KeptLater bool  // the views and functions are a later build's, and were left alone
}

// Migrate applies the migrations that the database lacks, and then the current definitions of the views
// and functions. Callers take turns under a lock. With ErrViewInUse, the versions still hold.
func (s *Store) Migrate(ctx context.Context) (Versions, error) {
	return s.migrate(ctx, migrations.Files)
}

// migrate is Migrate for a folder that is laid out like migrations.Files.
func (s *Store) migrate(ctx context.Context, files fs.FS) (Versions, error) {
	definitions, err := migrations.ReadDefinitions(files)
	if err != nil {
		return Versions{}, err
	}

	// The lock lasts as long as this connection, so a killed caller releases it.
	config := s.pool.Config().ConnConfig
	lockHolder, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return Versions{}, err
	}
	defer lockHolder.Close(context.WithoutCancel(ctx))
	if err := prepareDatabase(ctx, lockHolder); err != nil {
		return Versions{}, err
	}

	db := stdlib.OpenDB(*config)
	defer db.Close()
	provider, err := goose.NewProvider(goose.DialectPostgres, db, files,
		goose.WithTableName("gpuyard_store.schema_versions"), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return Versions{}, err
	}
	versions, err := applyMigrations(ctx, provider)
	if err != nil {
		return Versions{}, err
	}

	err = applyDefinitions(ctx, lockHolder, definitions, &versions)
	return versions, err
}

// prepareDatabase takes the migration lock and makes the schema that holds goose's own table.
func prepareDatabase(ctx context.Context, conn *pgx.Conn) error {
	if _, err := conn.Exec(ctx, `SELECT pg_advisory_lock($1, $2)`, lockSpace, lockMigrate); err != nil {
		return err
	}

	// CREATE SCHEMA IF NOT EXISTS needs the CREATE privilege even when the schema is there.
	var exists bool
	err := conn.QueryRow(ctx, `SELECT to_regnamespace('gpuyard_store') IS NOT NULL`).Scan(&exists)
	if err != nil || exists {
		return err
	}
	if _, err := conn.Exec(ctx, `CREATE SCHEMA gpuyard_store`); err != nil {
		return fmt.Errorf("create schema gpuyard_store: %w; connect as the database's owner", err)
	}
	return nil
}

// applyMigrations runs the goose migrations that the database lacks, unless it is ahead of them.
func applyMigrations(ctx context.Context, provider *goose.Provider) (Versions, error) {
	have, want, err := provider.GetVersions(ctx)
	if err != nil {
		return Versions{}, fmt.Errorf("read the schema's version: %w", err)
	}
	if have > want {
		return Versions{}, fmt.Errorf("%w: it is at version %d, and this binary knows up to %d; "+
			"upgrade gpuyard, or restore a backup from before the upgrade", ErrNewerSchema, have, want)
	}

	if _, err := provider.Up(ctx); err != nil {
		return Versions{}, fmt.Errorf("migrate the schema from version %d: %w", have, err)
	}
	return Versions{From: have, To: want}, nil
}
