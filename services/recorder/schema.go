package recorder

import (
	"context"
	"errors"

	"github.com/gpuyard/gpuyard/internal/retry"
	"github.com/gpuyard/gpuyard/services/recorder/internal/store"
)

// awaitTables migrates the database until events can be written to it, and fails only when ctx ends.
// A user's query must not hold up recording, so it does not wait for a view that is in use.
func (r *recorder) awaitTables(ctx context.Context) (viewInUse bool, err error) {
	try := func() error {
		err := r.migrate(ctx)
		viewInUse = errors.Is(err, store.ErrViewInUse)
		if viewInUse {
			r.Log.Warn("recording, but rollups and expiry wait until the views can be replaced", "error", err)
			return nil
		}
		return err
	}
	err = retry.Until(ctx, try, func(err error) {
		r.Ops.Set("database", err)
		r.Log.Warn("waiting for the database", "error", err)
	})
	return viewInUse, err
}

// awaitDefinitions migrates the database until it has the current views and functions, and fails only when ctx ends.
func (r *recorder) awaitDefinitions(ctx context.Context) error {
	return retry.Until(ctx, func() error { return r.migrate(ctx) }, func(err error) {
		r.Log.Warn("waiting to replace the views and functions", "error", err)
	})
}

// recheckSchema migrates again after a failure that shows that the database was replaced under the
// running recorder, by an empty, an older or a newer one.
func (r *recorder) recheckSchema(ctx context.Context, failure error) {
	if store.IsSchemaMismatch(failure) {
		_ = r.migrate(ctx) // the write is tried again, and reports what is still wrong
	}
}

// migrate brings the database up to date, and logs what that took. A newer schema ends Run.
func (r *recorder) migrate(ctx context.Context) error {
	versions, err := r.store.Migrate(ctx)
	if errors.Is(err, store.ErrNewerSchema) {
		r.fail(err)
	}

	switch {
	case versions.From != versions.To:
		r.Log.Info("migrated the database", "from", versions.From, "to", versions.To)
	case versions.Replaced > 0:
		r.Log.Info("replaced views and functions", "count", versions.Replaced)
	case versions.KeptLater:
		r.Log.Info("kept the views and functions of a later gpuyard")
	}
	return err
}
