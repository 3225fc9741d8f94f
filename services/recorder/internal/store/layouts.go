package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gpuyard/gpuyard/services/recorder/internal/blocks"
	"github.com/gpuyard/gpuyard/services/recorder/internal/pgcopy"
)

// storeLayouts stores those of the layouts that the database lacks. Of two transactions that bring one, the second
// waits for the first on its key, and then leaves it out.
func storeLayouts(ctx context.Context, tx pgx.Tx, layouts *blocks.Layouts) error {
	keys := layouts.Keys()
	if len(keys) == 0 {
		return nil
	}

	var (
		starts   []time.Time
		imported []bool
		packed   []bool
		trend    []bool
	)
	for _, key := range keys {
		section, frame := layouts.Describe(key)
		starts = append(starts, time.UnixMicro(frame.StartsUS))
		imported = append(imported, frame.Imported)
		packed = append(packed, frame.Packed)
		trend = append(trend, section == blocks.Series)
	}

	rows, _ := tx.Query(ctx, `INSERT INTO gpuyard_store.layout_keys
		SELECT * FROM unnest($1::bigint[], $2::timestamptz[], $3::boolean[], $4::boolean[], $5::boolean[])
		ON CONFLICT DO NOTHING RETURNING layout`, keys, starts, imported, packed, trend)
	added, err := pgx.CollectRows(rows, pgx.RowTo[int64])
	if err != nil {
		return err
	}

	var places pgcopy.Buffer
	for _, section := range slices.Concat(blocks.Samples.Sections, blocks.Trends.Sections) {
		places.Reset()
		layouts.Write(&places, section, added)
		if err := copyInto(ctx, tx, section.LayoutTable(), &places); err != nil {
			return err
		}
	}
	return nil
}

// loadLayouts reads the layouts with some keys into a map.
func loadLayouts(ctx context.Context, tx pgx.Tx, section *blocks.Section, keys []int64, into map[int64]*blocks.Layout) error {
	if len(keys) == 0 {
		return nil
	}

	rows, _ := tx.Query(ctx, section.LayoutQuery(), keys)
	places, err := pgx.CollectRows(rows, pgx.RowToStructByPos[blocks.StoredPlace])
	if err != nil {
		return err
	}

	for i := range places {
		place := &places[i]
		if into[place.Layout] == nil {
			into[place.Layout] = &blocks.Layout{}
		}
		into[place.Layout].Restore(section, place)
	}

	for _, key := range keys {
		if into[key] == nil {
			return fmt.Errorf("blocks refer to layout %d, which %s lacks: restore it from a backup", key, section.LayoutTable())
		}
	}
	return nil
}

// deleteLayouts deletes the layouts of a partition that the transaction goes on to drop.
func deleteLayouts(ctx context.Context, tx pgx.Tx, p partition) error {
	const ofPartition = ` WHERE starts >= $1 AND starts < $2 AND imported = $3 AND packed = $4`
	args := []any{p.start(), p.end(), p.series.imported, p.series.form == packed}

	var batch pgx.Batch
	for _, table := range p.series.blocks {
		batch.Queue(`DELETE FROM gpuyard_store.layout_keys`+ofPartition+` AND trend = $5`, append(args[:4:4], table == blocks.Trends)...)
		for _, section := range table.Sections {
			batch.Queue(`DELETE FROM `+qualified(section.LayoutTable())+ofPartition, args...)
		}
	}
	return tx.SendBatch(ctx, &batch).Close()
}
