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
func checkClock(server string, asked, answered, serverTime time.Time) producer.Finding {
	finding := producer.Finding{Check: "clock"}
	if serverTime.IsZero() {
		finding.Verdict = producer.Off
		finding.Detail = server + " does not tell its time"
		return finding
	}

	skew := asked.Sub(serverTime)
	direction := "ahead of"
	if skew < 0 {
		skew = serverTime.Sub(answered)
		direction = "behind"
	}
	if skew <= time.Second {
		finding.Verdict = producer.OK
		finding.Detail = "within a second of " + server
		return finding
	}

	finding.Verdict = producer.Warn
	finding.Detail = fmt.Sprint(units.FormatSpan(skew.Round(time.Second)), " ", direction, " ", server)
	finding.Advice = "synchronise both clocks with NTP"
	if skew > fleet.MaxSkew {
		finding.Verdict = producer.Fail
		finding.Detail += "; live decisions ignore events that look stale or future-dated"
	}
	return finding
}
