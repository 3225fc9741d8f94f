package doctor

import (
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/services/producer"
)

// checkClock compares this machine's clock with a server's. The server read its clock at some point between asked and
// answered, so only a difference beyond that round trip counts as skew.
func checkClock(server string, asked, answered, serverTime time.Time) producer.Check {
	check := producer.Check{Name: "clock"}
	if serverTime.IsZero() {
		check.Status = producer.Off
		check.Detail = server + " does not tell its time"
		return check
	}

	skew := asked.Sub(serverTime)
	direction := "ahead of"
	if skew < 0 {
		skew = serverTime.Sub(answered)
		direction = "behind"
	}
	if skew <= time.Second {
		check.Status = producer.OK
		check.Detail = "within a second of " + server
		return check
	}

	check.Status = producer.Warn
	check.Detail = fmt.Sprint(units.FormatSpan(skew.Round(time.Second)), " ", direction, " ", server)
	check.Advice = "synchronise both clocks with NTP"
	if skew > fleet.MaxSkew {
		check.Status = producer.Fail
		check.Detail += "; live decisions ignore events that look stale or future-dated"
	}
	return check
}
