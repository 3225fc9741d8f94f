// Package importertest gives tests in other packages the events of an import, with no NATS in between.
package importertest

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/importer/internal/smilog"
)

// Events returns what an import of a node's nvidia-smi log publishes. The log's timestamps are read as UTC.
// A line that is skipped fails the test.
func Events(t testing.TB, node, log string) []events.Event {
	t.Helper()

	var imported []events.Event
	onRow := func(row *smilog.Row) error {
		imported = append(imported, row.Event(node, "run"))
		return nil
	}
	onSkip := func(skip smilog.Skip) { t.Errorf("skipped line %d: %s", skip.Line, skip.Reason) }
	_, err := smilog.Read(strings.NewReader(log), smilog.Options{Zone: time.UTC}, onRow, onSkip)
	require.NoError(t, err)
	return imported
}
