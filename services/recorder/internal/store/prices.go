package store

import (
	"context"
	"fmt"
)

// SetPrice sets a model's price. Names that differ only in case or punctuation are one model.
func (s *Store) SetPrice(ctx context.Context, model string, price float64) error {
	const upsert = `INSERT INTO gpuyard_store.prices (model, price) VALUES ($1, $2)
		ON CONFLICT (gpuyard_store.words(model)) DO UPDATE SET model = excluded.model, price = excluded.price`
	_, err := s.pool.Exec(ctx, upsert, model, price)
	return err
}

// RemovePrice removes a model's price, and fails if it has none.
func (s *Store) RemovePrice(ctx context.Context, model string) error {
	const remove = "DELETE FROM gpuyard_store.prices WHERE gpuyard_store.words(model) = gpuyard_store.words($1)"
	removed, err := s.pool.Exec(ctx, remove, model)
	if err == nil && removed.RowsAffected() == 0 {
		return fmt.Errorf("no price is set for %q: `gpuyard db price` lists them", model)
	}
	return err
}
