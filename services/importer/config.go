package importer

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/internal/sheet"
	"github.com/gpuyard/gpuyard/services/importer/internal/smilog"
)

// maxNodeBytes is the length of the longest DNS name.
const maxNodeBytes = 253

// Config describes one import. Path and Node are required, and Run also needs Connect.
type Config struct {
	// Path is a log of nvidia-smi or amd-smi, or "-" for standard input.
	Path string
	// Node is the machine that the log comes from.
	Node string
	// Connect opens the connection to publish on, which Run closes. It is called once the log is open, so that a
	// wrong path is reported even where NATS is out of reach.
	Connect func() (*bus.Bus, error)
	// Notes receives lines for a person to read: progress, skipped lines and assumptions. Nil discards them.
	Notes io.Writer

	// The other fields settle what a log does not say for itself.

	// Columns names the columns of a log with no header, as they were given to nvidia-smi.
	Columns []string
	// GPUs is the number of GPUs in a log that has no index, UUID or PCI address.
	GPUs int
	// TimeZone is the zone of timestamps that carry none: a name such as Europe/Berlin, or an offset such as +02:00.
	// The default is this machine's zone.
	TimeZone string
	// DateOrder is "dmy" or "mdy", for dates such as 01/02/2025.
	DateOrder string
	// Decimal is "point" or "comma", for numbers such as 1.234.
	Decimal string
	// Cadence is the time between ticks. The default is what the log shows.
	Cadence time.Duration
	// Start is the time of the first tick of a log with no times, or the first date of one with only times of day.
	Start string
}

// Check refuses settings that no import can use. It does not open the log, and its errors name the command's flags.
func (c Config) Check() error {
	if err := c.checkNode(); err != nil {
		return err
	}
	_, err := c.logOptions()
	return err
}

func (c Config) checkNode() error {
	if c.Node == "" {
		return errors.New("--node is missing: name the machine that the log comes from")
	}
	if len(c.Node) > maxNodeBytes || strings.Contains(c.Node, "/") || render.Safe(c.Node) != c.Node {
		return fmt.Errorf("--node must have at most %d bytes, and no slash or control character", maxNodeBytes)
	}
	return nil
}

// logOptions checks the settings that say how to read the log, and returns them in the reader's form.
func (c Config) logOptions() (smilog.Options, error) {
	options := smilog.Options{
		Columns:   c.Columns,
		GPUs:      c.GPUs,
		DateOrder: sheet.DateOrder(c.DateOrder),
		Interval:  c.Cadence,
		Start:     c.Start,
	}

	switch c.Decimal {
	case "":
	case "point", ".":
		options.Decimal = '.'
	case "comma", ",":
		options.Decimal = ','
	default:
		return options, errors.New("--decimal is point or comma")
	}

	switch options.DateOrder {
	case "", sheet.DayFirst, sheet.MonthFirst:
	default:
		return options, errors.New("--date-order is dmy or mdy")
	}

	if c.TimeZone != "" {
		zone, err := sheet.ParseZone(c.TimeZone)
		if err != nil {
			return options, err
		}
		options.Zone = zone
	}
	return options, options.Check()
}
