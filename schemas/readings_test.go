package schemas

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
)

// furtherReadings returns the schema of a device's map of readings.
func (g generator) furtherReadings() *jsonschema.Schema {
	schema := &jsonschema.Schema{
		Types:                []string{"object", "null"},
		Properties:           map[string]*jsonschema.Schema{},
		AdditionalProperties: &jsonschema.Schema{Types: []string{"number", "null"}},
	}
	for _, row := range g.readings {
		if row.Form != readings.InMap {
			continue
		}
		schema.PropertyOrder = append(schema.PropertyOrder, row.Key)
		schema.Properties[row.Key] = &jsonschema.Schema{
			Types:       []string{"number", "null"},
			Description: row.Description,
			Minimum:     new(row.Min),
			Maximum:     new(row.Max),
		}
	}
	return schema
}

const readingsHead = "\n## Readings\n\n" +
	"These are the readings of a device. The producer reports a value outside its range as unknown.\n" +
	"A key that begins with `readings.` is an entry of the device's map of that name, and is not stored in PostgreSQL yet.\n" +
	"A MIG slice's metrics begin with `gpuyard_slice_`. The producer serves the DCGM names under `--dcgm-names`.\n\n" +
	"| key | unit | range | metric | DCGM name | meaning |\n|---|---|---|---|---|---|\n"

// readingsReference returns the section of the reference that has a line for each reading.
func (g generator) readingsReference() string {
	var section strings.Builder
	section.WriteString(readingsHead)
	for _, row := range g.readings {
		key := "`" + row.Key + "`"
		switch row.Form {
		case readings.InMap:
			key = "`readings." + row.Key + "`"
		case readings.MetricsOnly:
			key = "in no event"
		}
		fmt.Fprintf(&section, "| %s | %s | %s to %s | %s | %s | %s |\n", key, row.Unit.Name, limit(row.Min), limit(row.Max),
			seriesName("gpuyard_gpu_", row.Metric), seriesName("", row.DCGM), row.Description)
	}
	return section.String()
}

// limit writes one end of a range, and a large power of two as such.
func limit(value float64) string {
	if power := math.Log2(value); power >= 32 && power == math.Trunc(power) {
		return fmt.Sprintf("2^%.0f", power)
	}
	return strconv.FormatFloat(value, 'f', -1, 64)
}

func seriesName(prefix string, series readings.Series) string {
	if series.Name == "" {
		return "none"
	}
	return "`" + prefix + series.Name + "`"
}

func TestANewReadingGetsItsSchemaAndItsLineInTheReference(t *testing.T) {
	g := newGenerator(t)
	g.readings = append(g.readings, &readings.Reading{
		Key:         "coolant_celsius",
		Unit:        readings.Celsius,
		Min:         -20,
		Max:         90,
		Description: "Temperature of the coolant.",
		Metric:      readings.Series{Name: "coolant_celsius"},
		DCGM:        readings.Series{Name: "DCGM_FI_DEV_COOLANT"},
	})

	assert.Contains(t, g.reference(), "| `readings.coolant_celsius` | degrees Celsius | -20 to 90 | "+
		"`gpuyard_gpu_coolant_celsius` | `DCGM_FI_DEV_COOLANT` | Temperature of the coolant. |\n")

	schema, err := g.schema(reflect.TypeFor[events.Device]()).Properties["readings"].Resolve(nil)
	require.NoError(t, err)
	assert.NoError(t, schema.Validate(map[string]float64{"coolant_celsius": 90, "from_a_later_version": 1e9}))
	assert.ErrorContains(t, schema.Validate(map[string]float64{"coolant_celsius": 91}), "maximum")
}
