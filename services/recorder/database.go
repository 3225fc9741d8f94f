package recorder

import (
	"context"
	"time"

	"github.com/gpuyard/gpuyard/services/recorder/internal/store"
)

// ErrViewInUse means that Migrate brought the tables up to date, but that a user's query kept it from
// replacing the views and functions. Run records all the same, and replaces them when it can.
var ErrViewInUse = store.ErrViewInUse

// Migrate brings a database's schema up to date, and returns its version before and after.
// It refuses a schema that a newer release has migrated.
func Migrate(ctx context.Context, databaseURL string) (from, to int64, err error) {
	db, err := store.Open(ctx, databaseURL, 1)
	if err != nil {
		return 0, 0, err
	}
	defer db.Close()

	versions, err := db.Migrate(ctx)
	return versions.From, versions.To, err
}

// ExpireImports drops the raw imported samples and trends of each UTC month that ends by before,
// once they are rolled up. It returns the first day of each month dropped, with an error too.
func ExpireImports(ctx context.Context, databaseURL string, before time.Time) (months []time.Time, err error) {
	db, err := store.Open(ctx, databaseURL, 1)
	if err != nil {
		return nil, err
	}
	defer db.Close()

	if _, err := db.Migrate(ctx); err != nil {
		return nil, err
	}
	return db.ExpireImports(ctx, before)
}
