package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/gpuyard/gpuyard/services/recorder/internal/blocks"
)

// writtenSource reads blocks as they were written.
type writtenSource struct {
	partition string
	format    *blocks.Table
	layouts   map[int64]*blocks.Layout
	places    int // in all those layouts
}

// maxLoadedPlaces bounds the layouts that a source keeps. Where processes come and go, each tick has a new one.
const maxLoadedPlaces = 1 << 19

func newWrittenSource(partition string, format *blocks.Table) *writtenSource {
	return &writtenSource{partition: partition, format: format, layouts: map[int64]*blocks.Layout{}}
}

func (w *writtenSource) tables() []string { return []string{w.partition} }

// writtenBlock is a row, with a part for each section.
type writtenBlock struct {
	time  time.Time
	id    pgtype.UUID
	parts []blocks.Part
}

func (w *writtenSource) read(ctx context.Context, tx pgx.Tx, s slice, take bool, into sink) error {
	columns := "time, id"
	for _, section := range w.format.Sections {
		part := section.Columns()
		columns += ", coalesce(" + part.Layout + ", 0), " + part.Bits + ", " + part.Odd
	}

	all, err := pgx.CollectRows(s.query(ctx, tx, w.partition, columns, take), w.scan)
	if err != nil {
		return err
	}
	if err := w.loadMissingLayouts(ctx, tx, all); err != nil {
		return err
	}
	slices.SortStableFunc(all, func(x, y writtenBlock) int { return x.time.Compare(y.time) })

	for _, block := range all {
		timeUS := block.time.UnixMicro()
		if block.id.Valid {
			into.id(timeUS, block.id.Bytes)
		}

		for i, section := range w.format.Sections {
			part := &block.parts[i]
			if part.Length == 0 {
				continue
			}
			err := w.layouts[part.Layout].Decode(part, func(sample *blocks.Sample) { into.sample(timeUS, section, sample) })
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *writtenSource) scan(row pgx.CollectableRow) (writtenBlock, error) {
	block := writtenBlock{parts: make([]blocks.Part, len(w.format.Sections))}
	bits := make([]pgtype.Bits, len(block.parts))

	targets := []any{&block.time, &block.id}
	for i := range block.parts {
		targets = append(targets, &block.parts[i].Layout, &bits[i], &block.parts[i].Odd)
	}
	err := row.Scan(targets...)

	for i := range block.parts {
		block.parts[i].Bits = slices.Clone(bits[i].Bytes) // the driver may use that memory again
		block.parts[i].Length = int(bits[i].Len)
	}
	return block, err
}

func (w *writtenSource) loadMissingLayouts(ctx context.Context, tx pgx.Tx, all []writtenBlock) error {
	if w.places > maxLoadedPlaces {
		clear(w.layouts)
		w.places = 0
	}

	for i, section := range w.format.Sections {
		missing := map[int64]bool{}
		for _, block := range all {
			if part := &block.parts[i]; part.Length > 0 && w.layouts[part.Layout] == nil {
				missing[part.Layout] = true
			}
		}
		if err := loadLayouts(ctx, tx, section, slices.Collect(maps.Keys(missing)), w.layouts); err != nil {
			return err
		}
		for key := range missing {
			w.places += len(w.layouts[key].Places)
		}
	}
	return nil
}
