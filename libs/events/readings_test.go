package events

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/readings"
)

// declaredByTest stands for any row that is added to the table of readings.
var declaredByTest = readings.Declare(readings.Reading{Key: "coolant_celsius", Unit: readings.Celsius, Min: -20, Max: 90})

func TestEveryRowWithAFieldHasItInDevice(t *testing.T) {
	var found []*readings.Reading
	for _, field := range readings.FieldsOf[Device]() {
		found = append(found, field.Reading)
	}
	want := slices.DeleteFunc(readings.All(), func(row *readings.Reading) bool { return row.Form != readings.OwnField })
	require.ElementsMatch(t, want, found)
}

func TestEveryDecoderChecksFurtherReadingsAgainstTheTable(t *testing.T) {
	m := sampleMeasurement()
	m.Devices = []Device{
		{Readings: Readings{"coolant_celsius": new(-20.0), "from_a_later_version": new(1e30)}},
		{Readings: Readings{"coolant_celsius": new(90.5)}},
		{Readings: Readings{"coolant_celsius": nil}},
	}
	packed, err := Marshal(m)
	require.NoError(t, err)
	text, err := json.Marshal(m)
	require.NoError(t, err)
	m.Devices[1].Readings["coolant_celsius"] = nil

	require.True(t, agrees(t, packed))
	for _, encoding := range []struct {
		contentType string
		body        []byte
	}{
		{"", packed},
		{"", asMsgpack(t, string(text))},
		{"application/json", text},
	} {
		got, err := Unmarshal(encoding.body, encoding.contentType)
		require.NoError(t, err)
		require.Equal(t, m, got)
	}
}

func TestFurtherReadingsAreWrittenInOneOrderAndOnlyIfThereAreAny(t *testing.T) {
	m := sampleMeasurement()
	m.Devices[0].Readings = Readings{}
	body, err := Marshal(m)
	require.NoError(t, err)
	require.NotContains(t, string(body), "readings")

	for _, key := range "hgfedcba" {
		m.Devices[0].Readings[string(key)] = nil
	}
	body, err = Marshal(m)
	require.NoError(t, err)
	require.Contains(t, string(body), "readings\x88\xa1a\xc0\xa1b\xc0\xa1c\xc0\xa1d\xc0\xa1e\xc0\xa1f\xc0\xa1g\xc0\xa1h\xc0")
}
