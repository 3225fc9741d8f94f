package rows

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/events"
)

// example decodes the documented example of a type of event.
func example(t *testing.T, eventType events.Type) events.Event {
	text, err := os.ReadFile("../../../../schemas/" + string(eventType) + ".example.json")
	require.NoError(t, err)
	e, err := events.Unmarshal(text, "application/json")
	require.NoError(t, err)
	return e
}

func TestEveryTypeOfEventGivesRows(t *testing.T) {
	for _, eventType := range events.Types() {
		t.Run(string(eventType), func(t *testing.T) {
			e := example(t, eventType)
			require.NoError(t, Check(e, e.Head().Time()), "add the type to storageByType")

			batch := NewBatch(&Memory{})
			batch.Add(e)
			written := 0
			for _, table := range batch.Tables() {
				written += table.Rows()
			}
			require.NotZero(t, written, "add the type's table to Batch.Tables")
		})
	}
}

func TestATypeWithoutStorageIsRefused(t *testing.T) {
	e := example(t, events.TypeFault)
	e.Head().Type = "forgotten"
	require.ErrorContains(t, Check(e, e.Head().Time().Add(time.Hour)), "no table for forgotten events")
}
