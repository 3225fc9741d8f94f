package producer

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/readings"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/health"
	"github.com/gpuyard/gpuyard/services/producer/internal/metrics"
	"github.com/gpuyard/gpuyard/services/producer/internal/owner"
)

// pumpEnergy stands for any row that is added to the table of readings.
var pumpEnergy = readings.Declare(readings.Reading{
	Key:         "pump_energy_joules",
	Unit:        readings.Joules,
	Max:         1000,
	Counter:     true,
	Description: "Energy used by the pump.",
	Metric:      readings.Series{Name: "pump_energy_joules_total"},
	DCGM:        readings.Series{Name: "DCGM_FI_DEV_PUMP_ENERGY", Unit: readings.Millijoules},
})

func TestARowAndASourceAreAllThatAReadingNeeds(t *testing.T) {
	// The second card gives an impossible value.
	var statuses []health.Status
	for index, joules := range []float64{2.5, 1001} {
		c := card.Card{Identity: card.Identity{Vendor: card.AMD, Index: index}}
		c.Readings.Set(pumpEnergy, &joules)
		c.Readings.Set(readings.Power, new(300.0))
		c.Readings.Set(readings.PowerLimit, new(700.0))
		statuses = append(statuses, health.Status{Card: c, Health: events.HealthOK})
	}
	m, extras := record("n1", time.Second, statuses, owner.View{})
	m.Envelope = events.NewSource("test").Next(events.TypeMeasurement, time.Now())

	body, err := events.Marshal(m)
	require.NoError(t, err)
	decoded, err := events.Unmarshal(body, "")
	require.NoError(t, err)
	devices := decoded.(*events.Measurement).Devices
	assert.Equal(t, events.Readings{"pump_energy_joules": new(2.5)}, devices[0].Readings)
	assert.Equal(t, new(300.0), devices[0].PowerWatts)
	assert.Nil(t, devices[1].Readings)

	collector := metrics.New(true, time.Hour)
	collector.Observe(m, extras)
	registry := prometheus.NewRegistry()
	require.NoError(t, registry.Register(collector))
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))

	page := response.Body.String()
	assert.Contains(t, page, "# HELP gpuyard_gpu_pump_energy_joules_total Energy used by the pump.\n")
	assert.Contains(t, page, "# TYPE gpuyard_gpu_pump_energy_joules_total counter\n")
	assert.Regexp(t, `gpuyard_gpu_pump_energy_joules_total\{gpu_id="n1/index-0".*\} 2\.5\n`, page)
	assert.Regexp(t, `DCGM_FI_DEV_PUMP_ENERGY\{.*gpu="0".*\} 2500\n`, page)
	assert.Regexp(t, `gpuyard_gpu_power_limit_watts\{gpu_id="n1/index-1".*\} 700\n`, page)
	assert.NotContains(t, page, `gpuyard_gpu_pump_energy_joules_total{gpu_id="n1/index-1"`)
}

func TestPercentagesAreRoundedToHundredthsAndNothingElseIs(t *testing.T) {
	c := card.Card{Processes: []card.Process{{PID: 1, Utilization: new(200.0 / 3)}, {PID: 2}}}
	for _, reading := range []*readings.Reading{readings.Utilization, readings.DRAMActive, readings.Power} {
		c.Readings.Set(reading, new(33.333))
	}

	m, _ := record("n1", time.Second, []health.Status{{Card: c}}, owner.View{})
	assert.Equal(t, new(events.Percent(33.33)), m.Devices[0].ComputeUtilization)
	assert.Equal(t, new(33.33), m.Devices[0].Readings[readings.DRAMActive.Key])
	assert.Equal(t, new(33.333), m.Devices[0].PowerWatts)
	assert.Equal(t, new(events.Percent(66.67)), m.Processes[0].ComputeUtilization)
	assert.Nil(t, m.Processes[1].ComputeUtilization)
}
