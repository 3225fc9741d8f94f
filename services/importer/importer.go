// Package importer publishes a node's past measurements, read from a log of nvidia-smi, as history. It does
// the same for a fleet's, read from the series of dcgm-exporter that a Prometheus server has stored.
//
// Unlike the other services it has an end: Run returns once the stream has acknowledged every row. One goroutine
// reads the log and another publishes, in the log's order, with a bounded queue between them. While the recorder is
// behind, the import waits, so that it never pushes unrecorded events out of the stream.
//
// The events are marked as imported, so live decisions ignore them. Their ids come from their content, so importing
// a log again, or after it has grown, adds no duplicate.
package importer

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpuyard/gpuyard/services/importer/internal/smilog"
)

// Run publishes each row of the log as a measurement of the node, and returns once the stream has them all.
// The summary counts the rows that the stream has acknowledged, and is valid even with an error.
func Run(ctx context.Context, c Config) (Summary, error) {
	if c.Connect == nil {
		return Summary{}, errors.New("importer: Config.Connect is required")
	}
	source, err := openSource(c)
	if err != nil {
		return Summary{}, err
	}
	defer source.file.Close()

	b, err := c.Connect()
	if err != nil {
		return Summary{}, err
	}
	defer b.Close()

	summary, err := source.publish(ctx, b)
	source.notes.finish(summary)
	if err != nil && summary.Rows > 0 {
		err = fmt.Errorf("%w; %d rows were published, and importing the log again will not double them",
			err, summary.Rows)
	}
	return summary, err
}

// source is an open log, with what is needed to read it and to tell the user about it.
type source struct {
	node    string
	file    *smilog.File
	options smilog.Options
	notes   *notes
}

// openSource checks the config and opens its log. The caller closes the file.
func openSource(c Config) (*source, error) {
	if err := c.checkNode(); err != nil {
		return nil, err
	}
	options, err := c.logOptions()
	if err != nil {
		return nil, err
	}
	file, err := smilog.Open(c.Path)
	if err != nil {
		return nil, err
	}
	return &source{
		node:    c.Node,
		file:    file,
		options: options,
		notes:   newNotes(c.Notes, file),
	}, nil
}

// read calls onRow for each row of the log, and tells the user of each line that it skips.
func (s *source) read(onRow func(*smilog.Row) error) (Summary, error) {
	summary, err := smilog.Read(s.file, s.options, onRow, s.notes.skip)
	return Summary{Summary: summary, node: s.node, zone: s.options.Zone}, err
}
