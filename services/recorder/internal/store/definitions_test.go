package store

import (
	"context"
	"io/fs"
	"net/url"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/migrations"
)

// laterBuild is a copy of migrations.Files that a test edits, as a contributor would.
type laterBuild struct{ fstest.MapFS }

func newLaterBuild(t *testing.T) laterBuild {
	build := laterBuild{MapFS: fstest.MapFS{}}
	require.NoError(t, fs.WalkDir(migrations.Files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := migrations.Files.ReadFile(path)
		build.write(path, string(content))
		return err
	}))
	// The build under test may hold edits that are not recorded yet.
	build.generate(t)
	return build
}

func (b laterBuild) write(path, sql string) { b.MapFS[path] = &fstest.MapFile{Data: []byte(sql)} }

// generate records the revision, as `make generate` does.
func (b laterBuild) generate(t *testing.T) {
	definitions, err := migrations.ReadDefinitions(b)
	require.NoError(t, err)
	b.write(migrations.RevisionFile, definitions.RevisionText())
}

// changePriceFunction makes gpuyard.price return 42.
func (b laterBuild) changePriceFunction() {
	b.write("functions/price.sql", `CREATE OR REPLACE FUNCTION gpuyard.price(gpu_name text)
		RETURNS double precision LANGUAGE sql RETURN 42`)
}

// changePricesView gives gpuyard.prices one row and a new column.
func (b laterBuild) changePricesView() {
	b.write("views/prices.sql", `CREATE OR REPLACE VIEW gpuyard.prices AS
		SELECT 'later' AS model, 1::float8 AS price_per_gpu_hour, 'EUR' AS currency`)
}

// apply migrates the database with this build, and counts the definitions that were replaced.
func (b laterBuild) apply(t *testing.T, s *Store) int {
	t.Helper()
	versions, err := s.migrate(t.Context(), b)
	require.NoError(t, err)
	return versions.Replaced
}

// openReader leaves a transaction open that has read the views.
func openReader(t *testing.T, s *Store, views string) pgx.Tx {
	reader, err := s.pool.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = reader.Rollback(context.Background()) }) // it may have ended
	_, err = reader.Exec(t.Context(), `SELECT FROM `+views)
	require.NoError(t, err)
	return reader
}

func TestAUsersViewsAndGrantsSurviveChangedDefinitions(t *testing.T) {
	s, url := migrated(t)
	testkit.Exec(t, url, `CREATE VIEW on_view AS SELECT model FROM gpuyard.prices;
		CREATE VIEW on_function AS SELECT gpuyard.price('H100') AS price;
		CREATE VIEW on_report AS SELECT * FROM gpuyard.usage();
		GRANT SELECT ON gpuyard.prices TO pg_monitor;
		REVOKE SELECT ON gpuyard.prices FROM gpuyard_reader`)

	build := newLaterBuild(t)
	build.changePriceFunction()
	build.changePricesView()
	build.write("functions/usage.sql", "-- edited\n"+string(build.MapFS["functions/usage.sql"].Data))
	require.Equal(t, 3, build.apply(t, s))

	require.Equal(t, "later", testkit.Value[string](t, url, `SELECT model FROM on_view`))
	require.Equal(t, 42, testkit.Value[int](t, url, `SELECT price FROM on_function`))
	require.Zero(t, count(t, url, `on_report`))
	const mayRead = `SELECT has_table_privilege($1, 'gpuyard.prices', 'SELECT')`
	require.True(t, testkit.Value[bool](t, url, mayRead, "pg_monitor"))
	require.False(t, testkit.Value[bool](t, url, mayRead, "gpuyard_reader"))
}

func TestAnOlderBuildPutsNoDefinitionBackAndKeepsRecording(t *testing.T) {
	s, url := migrated(t)
	build := newLaterBuild(t)
	build.changePriceFunction()
	build.apply(t, s)

	versions, err := s.Migrate(t.Context())
	require.NoError(t, err)
	require.Zero(t, versions.Replaced)
	require.True(t, versions.KeptLater)
	require.Equal(t, 42, testkit.Value[int](t, url, `SELECT gpuyard.price('H100')`))
	require.Equal(t, 1, write(t, s.NewWriter(), tick("a", noon, false)).Stored)

	// This is how a developer takes back an experiment.
	testkit.Exec(t, url, `DELETE FROM gpuyard_store.definitions`)
	_, err = s.Migrate(t.Context())
	require.NoError(t, err)
	require.True(t, testkit.Value[bool](t, url, `SELECT gpuyard.price('H100') IS NULL`))
}

func TestAFailingDefinitionLeavesEverythingAsItWas(t *testing.T) {
	s, url := migrated(t)
	const applied = `SELECT to_json(d)::text FROM gpuyard_store.definitions d`
	before := testkit.Value[string](t, url, applied)

	build := newLaterBuild(t)
	build.changePriceFunction()
	build.changePricesView()
	build.write("views/workloads.sql", `CREATE OR REPLACE VIEW gpuyard.workloads AS SELECT 'x' AS workload`)
	_, err := s.migrate(t.Context(), build)
	require.ErrorContains(t, err, "migrations/views/workloads.sql")
	require.Regexp(t, "cannot drop columns.*give a new shape a new name", err)

	build.write("views/workloads.sql", `CREATE OR REPLACE VIEW gpuyard.workloads AS SELECT FROM WHERE`)
	_, err = s.migrate(t.Context(), build)
	require.Regexp(t, "migrations/views/workloads.sql.*syntax error.*correct that file", err)

	require.True(t, testkit.Value[bool](t, url, `SELECT gpuyard.price('H100') IS NULL`))
	require.Zero(t, count(t, url, `gpuyard.prices`))
	require.Equal(t, before, testkit.Value[string](t, url, applied))
}

func TestOnlyAChangedViewIsLocked(t *testing.T) {
	s, url := migrated(t)
	// Renaming a view takes the lock that shuts out even readers, and holds it to the transaction's end.
	locker := openReader(t, s, `gpuyard.prices`)
	views := testkit.Value[[]string](t, url,
		`SELECT array_agg(viewname::text) FROM pg_views WHERE schemaname = 'gpuyard'`)
	for _, view := range views {
		_, err := locker.Exec(t.Context(), `ALTER VIEW gpuyard.`+view+` RENAME TO locked_`+view)
		require.NoError(t, err)
	}

	build := newLaterBuild(t)
	require.Zero(t, build.apply(t, s))
	build.changePriceFunction()
	require.Equal(t, 1, build.apply(t, s))
}

func TestALongReaderDelaysAChangedViewButNotOtherReaders(t *testing.T) {
	s, url := migrated(t)
	reader := openReader(t, s, `gpuyard.prices`)
	build := newLaterBuild(t)
	build.changePricesView()
	var migrating errgroup.Group
	startMigrating := func() {
		migrating.Go(func() error {
			_, err := s.migrate(t.Context(), build)
			return err
		})
		testkit.AwaitValue(t, 1, url, `SELECT count(*) FROM pg_locks
			WHERE relation = 'gpuyard.prices'::regclass AND mode = 'AccessExclusiveLock' AND NOT granted
			  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`)
	}

	startMigrating()
	testkit.Exec(t, url, `SET lock_timeout = '5s'; SELECT FROM gpuyard.prices`)
	err := migrating.Wait()
	require.ErrorIs(t, err, ErrViewInUse)
	require.Regexp(t, `migrations/views/prices.sql.*pg_stat_activity`, err)

	migrating = errgroup.Group{}
	startMigrating()
	require.Zero(t, count(t, url, `gpuyard.prices`), "this query waits until the first attempt has failed")
	require.NoError(t, reader.Commit(t.Context()))
	require.NoError(t, migrating.Wait())
	require.Equal(t, 1, count(t, url, `gpuyard.prices`))
}

// asSuperuser returns an administrator's URL for the owner's database, and the database's name.
func asSuperuser(t *testing.T, ownerURL string) (superuserURL, database string) {
	owner, err := url.Parse(ownerURL)
	require.NoError(t, err)
	superuser, err := url.Parse(testkit.SharedPostgres(t).SuperuserURL())
	require.NoError(t, err)
	superuser.Path = owner.Path
	return superuser.String(), strings.TrimPrefix(owner.Path, "/")
}

func TestAViewWithAnotherOwnerIsNamedWithItsCure(t *testing.T) {
	s, ownerURL := migrated(t)
	superuserURL, _ := asSuperuser(t, ownerURL)
	testkit.Exec(t, superuserURL, `ALTER VIEW gpuyard.prices OWNER TO CURRENT_USER`)

	build := newLaterBuild(t)
	build.changePricesView()
	_, err := s.migrate(t.Context(), build)
	require.Regexp(t, "migrations/views/prices.sql.*must be owner.*OWNER TO", err)
}

func TestTheReaderCanReadANewViewThatAnAdministratorMigrated(t *testing.T) {
	s, ownerURL := migrated(t)
	superuserURL, database := asSuperuser(t, ownerURL)
	// A restore under another owner's name loses these.
	testkit.Exec(t, ownerURL, `ALTER DEFAULT PRIVILEGES IN SCHEMA gpuyard REVOKE SELECT ON TABLES FROM gpuyard_reader`)

	build := newLaterBuild(t)
	build.write("views/added.sql", `CREATE OR REPLACE VIEW gpuyard.added AS SELECT n FROM gpuyard_store.hidden`)
	build.write("views/store/hidden.sql", `CREATE OR REPLACE VIEW gpuyard_store.hidden AS SELECT 1 AS n`)
	require.Equal(t, 2, build.apply(t, open(t, superuserURL)))
	readerURL := testkit.SharedPostgres(t).ReaderURL(database)
	require.Equal(t, 1, testkit.Value[int](t, readerURL, `SELECT n FROM gpuyard.added`))

	build.generate(t)
	build.write("views/store/hidden.sql", `CREATE OR REPLACE VIEW gpuyard_store.hidden AS SELECT 2 AS n`)
	require.Equal(t, 2, build.apply(t, s), "the owner can replace what the administrator made")
	require.Equal(t, 2, testkit.Value[int](t, readerURL, `SELECT n FROM gpuyard.added`))
}

func TestWhatAMigrationDropsIsDefinedAgain(t *testing.T) {
	s, url := migrated(t)
	build := newLaterBuild(t)
	build.write("99999_later.sql", "-- +goose Up\nDROP FUNCTION IF EXISTS gpuyard_store.require_range;")
	build.apply(t, s)
	require.Zero(t, count(t, url, `gpuyard.usage()`))
}
