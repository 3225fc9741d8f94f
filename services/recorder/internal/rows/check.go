package rows

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// maxAhead is how far in the future an event may be. It bounds the partitions that a wrong clock can make, which
	// retention would never reach.
	maxAhead = 366 * 24 * time.Hour
	// maxName is the longest name, in bytes. An indexed name must fit in an entry of a btree.
	maxName = 800
)

func checkTime(at, now time.Time) error {
	if at.After(now.Add(maxAhead)) {
		return fmt.Errorf("its time, %s, is over a year ahead: "+
			"check the publisher's clock, and that time_unix_us is in microseconds", at.Format(time.RFC3339))
	}
	return nil
}

func checkFault(f *events.Fault) error {
	return cmp.Or(checkName("node", f.Node), checkName("kind", string(f.Kind)))
}

// checkRouting accepts every record, since its table requires none of the keys that a publisher can leave out.
func checkRouting(*events.Routing) error { return nil }

func checkGrant(g *events.Grant) error { return checkName("action", g.Action) }

func checkMigration(m *events.Migration) error {
	return cmp.Or(checkName("migration_id", m.MigrationID), checkName("step", string(m.Step)))
}

func checkMeasurement(m *events.Measurement) error {
	if err := checkName("node", m.Node); err != nil {
		return err
	}

	for i := range m.Devices {
		d := &m.Devices[i]
		err := cmp.Or(identify(&d.GPUID, m.Node, d.DeviceIdentifier, d.DeviceIndex), checkInterval(d.IntervalMS))
		if err != nil {
			return fmt.Errorf("devices[%d]: %w", i, err)
		}
	}

	for i := range m.Processes {
		p := &m.Processes[i]
		err := cmp.Or(identify(&p.GPUID, m.Node, p.DeviceIdentifier, p.DeviceIndex), checkInterval(p.IntervalMS))
		if err != nil {
			return fmt.Errorf("processes[%d]: %w", i, err)
		}
	}
	return nil
}

func checkTrend(t *events.Trend) error {
	for i := range t.Series {
		if err := checkName("gpu_id", t.Series[i].GPUID); err != nil {
			return fmt.Errorf("series[%d]: %w", i, err)
		}
	}
	return checkName("node", t.Node)
}

// identify checks a record's gpu_id, and derives one first for a record that has only NeMo Relay's keys.
func identify(gpuID *string, node, identifier string, index *int64) error {
	switch {
	case *gpuID != "":
		// The publisher gave one.
	case identifier != "":
		*gpuID = node + "/" + identifier
	case index != nil:
		*gpuID = node + "/index-" + strconv.FormatInt(*index, 10)
	default:
		return errors.New("it has no gpu_id, device_identifier or device_index")
	}
	return checkName("gpu_id", *gpuID)
}

// checkInterval refuses an impossible interval. Samples are weighted by it, so it would spoil or overflow their sums.
func checkInterval(ms *int64) error {
	if ms != nil && (*ms < 0 || *ms > maxAhead.Milliseconds()) {
		return fmt.Errorf("interval_ms is %d, outside 0 to a year", *ms)
	}
	return nil
}

// checkName refuses a required text that is missing, or too long to be indexed.
func checkName(key, value string) error {
	if value == "" {
		return fmt.Errorf("%s is missing", key)
	}
	if len(value) > maxName {
		return fmt.Errorf("%s is %d bytes long, over the limit of %d", key, len(value), maxName)
	}
	return nil
}
