package recorder

import (
	"context"

	"github.com/gpuyard/gpuyard/services/recorder/internal/store"
)

// SetPrice sets what a GPU-hour costs on the models whose names hold the given words. A nil price removes it.
func SetPrice(ctx context.Context, databaseURL, model string, price *float64) error {
	db, err := store.Open(ctx, databaseURL, 1)
	if err != nil {
		return err
	}
	defer db.Close()

	if _, err := db.Migrate(ctx); err != nil {
		return err
	}
	if price == nil {
		return db.RemovePrice(ctx, model)
	}
	return db.SetPrice(ctx, model, *price)
}
