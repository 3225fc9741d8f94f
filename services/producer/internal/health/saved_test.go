package health

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// releasedState has every key that a released producer writes to cards.json.
const releasedState = `{
	"Boot": "boot-1",
	"Cards": {
		"GPU-a": {
			"Identity": {
				"Vendor": "nvidia", "Index": 1, "UUID": "GPU-a", "PCI": "0000:10:00.0", "Name": "H100", "Files": ["nvidia1"]
			},
			"Slices": [{"Vendor": "nvidia", "Index": 1, "Instance": {"Index": 2, "GPU": 3, "Compute": 4}}],
			"Joules": 500,
			"LastXID": 48,
			"Silence": "lost",
			"ECC": 2,
			"Remap": 1,
			"Faulty": true,
			"Throttling": true,
			"NeedsReset": true
		}
	},
	"Log": {
		"Lines": {"a": {"TimeUnixUS": 1000000, "Sent": true}, "b": {"TimeUnixUS": 2000000}},
		"Halves": [{"Card": "GPU-a", "Code": 48, "FromNVML": true, "Until": "2026-01-01T00:00:00Z"}]
	}
}`

func TestTheSavedStateKeepsItsReleasedKeys(t *testing.T) {
	var tracker Tracker
	require.NoError(t, json.Unmarshal([]byte(releasedState), &tracker))

	saved, err := json.Marshal(&tracker)
	require.NoError(t, err)
	assert.JSONEq(t, releasedState, string(saved))
}
