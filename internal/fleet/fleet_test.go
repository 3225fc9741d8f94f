package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/libs/events"
)

var (
	start    = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	producer = events.NewSource("producer/a")
)

// measurement is of node a, which has one GPU with one MIG slice.
func measurement(at time.Time, health events.Health) *events.Measurement {
	return &events.Measurement{
		Envelope: producer.Next(events.TypeMeasurement, at),
		Node:     "a",
		Devices: []events.Device{
			{GPUID: "a/0", Health: &health, IntervalMS: new(int64(10_000))},
			{GPUID: "a/slice", ParentGPUID: new("a/0")},
		},
		Processes: []events.Process{{GPUID: "a/slice", ProcessID: 7}},
	}
}

func fault(at time.Time, kind events.FaultKind, class events.FaultClass) *events.Fault {
	return &events.Fault{
		Envelope: producer.Next(events.TypeFault, at),
		Node:     "a",
		GPUID:    new("a/0"),
		Kind:     kind,
		Class:    class,
	}
}

func TestOnlyLiveEventsCount(t *testing.T) {
	f := New()
	imported := measurement(start, events.HealthOK)
	imported.Imported = true
	require.Nil(t, f.Apply(imported, start))
	require.Nil(t, f.Apply(measurement(start.Add(time.Hour), events.HealthOK), start))

	node := f.Apply(measurement(start, events.HealthOK), start)
	require.True(t, node.Fresh(start.Add(30*time.Second)))
	require.False(t, node.Fresh(start.Add(31*time.Second)))
	require.True(t, f.GPU("a/0").HasSlices)
	require.Len(t, f.GPU("a/slice").Processes, 1)

	// An earlier measurement and old faults change nothing.
	require.Nil(t, f.Apply(measurement(start.Add(-time.Second), events.HealthLost), start))
	require.Nil(t, f.Apply(fault(start.Add(-time.Hour), events.FaultThrottled, events.ClassHardware), start))
	f.Apply(fault(start.Add(-time.Hour), events.FaultXID, events.ClassHardware), start)
	require.True(t, f.GPU("a/0").Healthy())

	f.Forget(start.Add(time.Second))
	require.Empty(t, f.Nodes())
	require.Nil(t, f.GPU("a/0"))
}

func TestWhatClearsAFault(t *testing.T) {
	eventAt := map[string]func(time.Time) events.Event{
		"ok":        func(at time.Time) events.Event { return measurement(at, events.HealthOK) },
		"faulty":    func(at time.Time) events.Event { return measurement(at, events.HealthFaulty) },
		"xid":       func(at time.Time) events.Event { return fault(at, events.FaultXID, events.ClassHardware) },
		"bug":       func(at time.Time) events.Event { return fault(at, events.FaultXID, events.ClassApplication) },
		"lost":      func(at time.Time) events.Event { return fault(at, events.FaultLost, events.ClassHardware) },
		"recovered": func(at time.Time) events.Event { return fault(at, events.FaultRecovered, events.ClassInfo) },
		"restarted": func(at time.Time) events.Event {
			m := measurement(at, events.HealthOK)
			m.SourceRun = "another"
			return m
		},
		"undrain": func(at time.Time) events.Event {
			return &events.Grant{
				Envelope: producer.Next(events.TypeGrant, at),
				Node:     "a",
				Action:   events.GrantUndrained,
				GPUIDs:   []string{"a/0"},
			}
		},
	}

	for _, c := range []struct {
		want  events.Health
		steps []string
	}{
		{events.HealthOK, []string{"ok", "bug"}},
		{events.HealthFaulty, []string{"ok", "xid"}},
		{events.HealthFaulty, []string{"xid", "ok", "ok"}},
		{events.HealthLost, []string{"ok", "lost"}},
		{events.HealthOK, []string{"ok", "lost", "recovered"}},
		{events.HealthOK, []string{"xid", "faulty", "ok"}},
		{events.HealthOK, []string{"xid", "ok", "restarted"}},
		{events.HealthOK, []string{"xid", "faulty", "undrain", "faulty"}},
		{events.HealthFaulty, []string{"faulty", "undrain", "xid"}},
		{events.HealthFaulty, []string{"faulty", "undrain", "ok", "faulty"}},
	} {
		f := New()
		for i, step := range c.steps {
			now := start.Add(time.Duration(i) * time.Second)
			f.Apply(eventAt[step](now), now)
		}

		require.Equal(t, c.want, f.GPU("a/0").State, c.steps)
		require.Equal(t, c.want, f.GPU("a/slice").State, c.steps)
	}
}
